"""Writes an exported package's folder whole or not at all, and never over files that export did not write."""

import json
import keyword
import os
import re
import shutil
import sys
import tempfile
import unicodedata
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

from gpurt.support.errors import Error
from gpurt.support.files import copy_attributes

Files: TypeAlias = dict[str, Sequence[bytes | memoryview]]  # The pieces of each, by its path within the folder.

_MANIFEST = ".gpurt-export.json"
_TAKEN_NAMES = {"build", "cuda", "cupy", "gpurt", "ml_dtypes", "numpy", "test", *sys.stdlib_module_names}


def package_name(folder: Path) -> str:
    """The folder's name, made fit to import and to install. pip takes only ASCII, so a checksum stands for the rest."""
    given = unicodedata.normalize("NFC", Path(os.path.abspath(folder)).name)
    name = "_".join(re.findall("[A-Za-z0-9]+", given))
    if not name or name[0].isdigit() or keyword.iskeyword(name) or name.lower() in _TAKEN_NAMES:
        name = f"model_{name}".rstrip("_")
    return name if given.isascii() else f"{name}_{zlib.crc32(os.fsencode(given)):08x}"


def check_replaceable(folder: Path) -> None:
    try:
        if not folder.exists():
            return
        if not folder.is_dir():
            raise Error(f"Expected a folder to write, but {folder} is a file. Choose another path.")
        written = _written_before(folder)
        for path in folder.rglob("*"):
            relative = path.relative_to(folder)
            is_own = relative.as_posix() in written or (written and _is_by_product(relative, written))
            if not is_own and (not written or path.is_symlink() or not path.is_dir()):
                raise Error(
                    f"{folder} holds {relative.as_posix()!r}, which export did not write. "
                    "Choose a new or empty folder, or move that away."
                )
    except OSError as error:
        raise _unwritable(folder, error) from error


def _written_before(folder: Path) -> set[str]:
    try:
        return {_MANIFEST, *json.loads((folder / _MANIFEST).read_bytes())["files"]}
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return set()


def _is_by_product(path: Path, written: set[str]) -> bool:
    """What importing the package, or installing it with pip, leaves behind."""
    is_built_copy = path.parts[:2] == ("build", "lib") and "/".join(path.parts[2:]) in written
    return is_built_copy or path.parent.name == "__pycache__" or path.parts[0].endswith(".egg-info")


def replace_folder(folder: Path, files: Files) -> None:
    path = Path(os.path.realpath(folder))
    manifest = json.dumps({"version": 1, "files": sorted(files)}, indent=1).encode()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(dir=path.parent, prefix=".gpurt_export-"))
        new, old = scratch / "new", scratch / "old"
        try:
            for name, pieces in {**files, _MANIFEST: [manifest]}.items():
                (new / name).parent.mkdir(parents=True, exist_ok=True)
                with (new / name).open("wb") as file:
                    file.writelines(pieces)
            check_replaceable(folder)
            for each in [*new.rglob("*"), new]:
                copy_attributes(path / each.relative_to(new), each)
            if path.exists():
                path.rename(old)
            new.rename(path)
        finally:
            if old.exists() and not path.exists():
                old.rename(path)  # If even this fails, the scratch folder stays, with the old package in it.
            shutil.rmtree(scratch, ignore_errors=True)
    except OSError as error:
        raise _unwritable(folder, error) from error


def _unwritable(folder: Path, error: OSError) -> Error:
    return Error(f"Cannot write {folder}: {error.strerror or error}. Choose another path.")
