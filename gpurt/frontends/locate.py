"""From what the user typed to the one file that holds the graph."""

import os
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from gpurt.frontends import hub
from gpurt.frontends.formats import EXPECTED, accessing, detect, identify, map_file, reject_foreign
from gpurt.frontends.naming import MODEL_SUFFIXES, choose_model, is_model_name, listing, suffix_of
from gpurt.support.errors import Error


def locate(source: str | os.PathLike[str]) -> Path:
    if not isinstance(source, str | os.PathLike):
        raise Error(f"Expected a model's path, found {type(source).__name__}. Save the model, and pass its path.")
    text = os.fspath(source)
    if not text:
        raise Error("Expected a model's path, found an empty string. Pass its file or its folder.")
    if text.startswith(hub.SCHEME):
        return hub.download(text)
    if "://" in text:
        raise Error(f"{text}: expected a path or hf://owner/name, found a URL. Download the file, and pass its path.")
    path = Path(os.path.expanduser(text))
    with accessing(path):
        return _find(path)


def _find(path: Path) -> Path:
    if path.is_file():
        return path
    beside = sorted(path.parent.iterdir()) if path.parent.is_dir() and os.access(path.parent, os.R_OK) else None
    prefixed = [
        entry
        for suffix in MODEL_SUFFIXES
        for entry in beside or [Path(f"{path}{suffix}")]
        if entry.stem == path.name and suffix_of(entry) == suffix
    ]
    if models := _models(prefixed):
        return models[0]
    if path.is_dir():
        return _find_in_folder(path)
    _reject_foreign_files(prefixed)
    if path.is_symlink():
        raise Error(f"{path}: expected a model, found a link to {path.readlink()}, which is missing. Fetch that file.")
    names = [entry.name for entry in beside or ()]
    found = f"there is no folder {path.parent}" if beside is None else f"{path.parent} holds {listing(names)}"
    raise Error(f"{path}: expected a model's file, folder or prefix, found none; {found}. Check the path.")


def _find_in_folder(folder: Path) -> Path:
    # macOS leaves a ._NAME beside each file that it copies or packs, and a folder __MACOSX.
    entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith((".", "__MACOSX")))
    exported = sorted(folder.glob("onnx/[!.]*.[oO][nN][nN][xX]"))
    models = _models(entry for entry in [*entries, *exported] if is_model_name(entry.name))
    models = models or [entry for entry in entries if entry.is_file() and detect(map_file(entry))]
    if models:
        names = [PurePosixPath(model.relative_to(folder).as_posix()) for model in models]
        return folder / choose_model(names, str(folder))
    if len(entries) == 1 and entries[0].is_dir() and not entries[0].is_symlink():  # As an unpacked archive leaves it.
        return _find_in_folder(entries[0])
    files = sorted(filter(Path.is_file, entries), key=lambda file: (not is_model_name(file.name), -file.stat().st_size))
    expected = f"{folder}: expected a folder with {EXPECTED}, found {listing(entry.name for entry in entries)}. "
    try:
        _reject_foreign_files(files)
    except Error as error:
        raise Error(f"{expected}Pass the folder of an exported model. {error}") from None
    raise Error(f"{expected}Pass the folder of an exported model; a checkpoint must be exported first.")


def _reject_foreign_files(files: Iterable[Path]) -> None:
    for file in filter(Path.is_file, files):
        content = map_file(file)
        if suffix_of(file) == ".json" and file.with_suffix(".pdiparams").exists():
            identify(content, str(file))
        elif content or is_model_name(file.name):
            reject_foreign(content, str(file), "a model")


def _models(paths: Iterable[Path]) -> list[Path]:
    # A damaged .onnx or .pdmodel stays in, so that the error is about it. Most JSON files are something else.
    return [path for path in paths if path.is_file() and (suffix_of(path) != ".json" or detect(map_file(path)))]
