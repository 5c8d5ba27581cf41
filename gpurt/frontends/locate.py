"""From what the user typed to the one file that holds the graph."""

import os
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from gpurt.errors import Error
from gpurt.frontends import hub
from gpurt.frontends.formats import EXPECTED, detect, map_file
from gpurt.frontends.naming import MODEL_SUFFIXES, choose_model, is_model_name, listing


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
    try:
        return _find(path)
    except OSError as error:
        raise Error(f"Cannot read {path}: {error.strerror}. Check the path and its permissions.") from error


def _find(path: Path) -> Path:
    if path.is_file():
        return path
    if prefixed := _models(Path(f"{path}{suffix}") for suffix in MODEL_SUFFIXES):
        return prefixed[0]
    if not path.is_dir():
        names = [entry.name for entry in path.parent.iterdir()] if path.parent.is_dir() else None
        found = f"{path.parent} holds {listing(names)}" if names is not None else f"there is no folder {path.parent}"
        raise Error(f"{path}: expected a model's file, folder or prefix, found none; {found}. Check the path.")
    entries = sorted(path.iterdir())
    models = _models(entry for entry in [*entries, *path.glob("onnx/*.onnx")] if is_model_name(entry.name))
    models = models or [entry for entry in entries if entry.is_file() and detect(map_file(entry))]
    if not models:
        raise Error(
            f"{path}: expected a folder with {EXPECTED}, found {listing(entry.name for entry in entries)}. "
            "Pass the folder of an exported model; a checkpoint must be exported first."
        )
    return path / choose_model([PurePosixPath(model.relative_to(path).as_posix()) for model in models], str(path))


def _models(paths: Iterable[Path]) -> list[Path]:
    # A damaged .onnx or .pdmodel stays in, so that the error is about it. Most JSON files are something else.
    return [path for path in paths if path.is_file() and (path.suffix != ".json" or detect(map_file(path)))]
