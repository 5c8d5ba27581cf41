"""Arrays in .npy files and out to .npz files. Nothing is pickled or unpickled."""

import os
import tokenize
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from gpurt.cli.options import assignments
from gpurt.support.errors import Error
from gpurt.support.files import replacing


def read_inputs(arguments: Sequence[str] | None) -> dict[str, np.ndarray]:
    return {name: _read(name, path) for name, path in assignments("--input", "NAME=FILE.npy", arguments).items()}


def _read(name: str, path: str) -> np.ndarray:
    try:
        # A shell leaves the ~ in NAME=~/FILE alone.
        with open(os.path.expanduser(path), "rb") as file:
            array = np.lib.format.read_array(file, allow_pickle=False)
    except OSError as error:
        raise Error(
            f"Cannot read the input {name!r} from {path}: {error.strerror or error}. Check the path."
        ) from error
    except (ValueError, TypeError, SyntaxError, OverflowError, MemoryError, tokenize.TokenError) as error:
        raise Error(
            f"Expected one numeric array in .npy format for the input {name!r}, but {path} is not one ({error}). "
            "Write it with numpy.save."
        ) from error
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def check_destination(path: Path) -> None:
    """Lets a mistyped path fail before the model has loaded and run."""
    if os.path.isdir(path):
        raise Error(f"Expected a file for --output, but {path} is a folder. Give a name such as {path / 'out.npz'}.")
    if not os.path.isdir(path.parent):
        raise Error(f"Cannot write {path}: there is no folder {path.parent}. Create it, or choose another path.")


def write_outputs(path: Path, outputs: Mapping[str, Any]) -> None:
    """An existing file is replaced only by a complete new one."""
    arrays = {name: _storable(name, value) for name, value in outputs.items()}
    try:
        if path.exists() and not path.is_file():  # A pipe or a device must be written to, never replaced.
            with path.open("wb") as file:
                _write_archive(file, arrays)
        else:
            with replacing(Path(os.path.realpath(path))) as draft, draft.open("wb") as file:
                _write_archive(file, arrays)
    except OSError as error:
        raise Error(f"Cannot write {path}: {error.strerror or error}. Choose another path for --output.") from error


def _write_archive(file: BinaryIO, arrays: Mapping[str, np.ndarray]) -> None:
    # numpy.savez takes names as keywords, so it cannot store an output called "file".
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def _storable(name: str, value: Any) -> np.ndarray:
    if not isinstance(value, np.ndarray):
        raise Error(
            f"An .npz file holds only tensors, but the output {name!r} is a {type(value).__name__}. "
            "Call the model from Python, through gpurt.load."
        )
    if value.dtype == object:
        return value.astype(str)
    # The format has no names for bfloat16 and the other narrow types. float32 holds all their values exactly.
    return value.astype(np.float32) if value.dtype.isbuiltin == 2 else value
