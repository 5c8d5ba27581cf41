"""Inputs, calibration samples and outputs in .npy and .npz files. Nothing is pickled or unpickled."""

import os
import tokenize
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from gpurt.cli.options import assignments
from gpurt.support.errors import Error
from gpurt.support.files import replacing

_DAMAGE = (ValueError, TypeError, SyntaxError, OverflowError, MemoryError, tokenize.TokenError)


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
    except _DAMAGE as error:
        raise Error(
            f"Expected one numeric array in .npy format for the input {name!r}, but {path} is not one ({error}). "
            "Write it with numpy.save."
        ) from error
    return array.astype(array.dtype.newbyteorder("="), copy=False)


class SampleFiles:
    """Files are found at once, and read one at a time."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.files = [file for path in paths for file in _files_at(path)]

    def __len__(self) -> int:
        return len(self.files)

    def __iter__(self) -> Iterator[Any]:
        return map(_read_sample, self.files)


def _files_at(path: Path) -> list[Path]:
    found = sorted(path.glob("*.np[yz]")) if path.is_dir() else [path] * path.exists()
    if not found:
        raise Error(f"Expected an .npy or .npz file, or a folder of them, but found none at {path}. Check the path.")
    return found


def _read_sample(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            content = np.load(file, allow_pickle=False)
            return content if isinstance(content, np.ndarray) else dict(content)
    except OSError as error:
        raise Error(f"Cannot read the sample {path}: {error.strerror or error}. Check the file.") from error
    except (*_DAMAGE, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise Error(f"The sample {path} holds no numeric arrays. Write it with numpy.save or numpy.savez.") from error


def check_destination(path: Path) -> None:
    """Lets a mistyped path fail before the model has loaded and run."""
    if os.path.isdir(path):
        raise Error(f"Expected a file for --output, but {path} is a folder. Give a name such as {path / 'out.npz'}.")
    if not os.path.isdir(path.parent):
        raise Error(f"Cannot write {path}: there is no folder {path.parent}. Create it, or choose another path.")


def protect_inputs(
    destinations: Iterable[Path | None], source: str, others: Iterable[Path | None], inputs: Sequence[str] | None = None
) -> None:
    """Refuses to write over a file that the command reads, by any of its names. `inputs` is what --input gave."""
    existing = [path for path in destinations if path is not None and os.path.isfile(path)]
    if not existing:
        return
    # They import ONNX, which --help should not pay for.
    from gpurt.frontends import locate
    from gpurt.frontends.formats import is_parameters, map_file
    from gpurt.frontends.weight_files import weight_files

    program = locate(source)
    arrays = map(os.path.expanduser, assignments("--input", "NAME=FILE.npy", inputs).values())
    read = [program, *(program.parent / name for name in weight_files(program, source)), *others, *arrays]
    for path in existing:
        is_read = any(each is not None and os.path.exists(each) and path.samefile(each) for each in read)
        # A Paddle program also finds its parameters by their content.
        if is_read or (path.parent.samefile(program.parent) and is_parameters(map_file(path))):
            raise Error(f"Writing {path} would destroy a file that this command reads. Choose another path.")


def write_outputs(path: Path, outputs: Mapping[str, Any]) -> None:
    """An existing file is replaced only by a complete new one."""
    arrays = {name: _storable(name, value) for name, value in outputs.items()}
    is_special = os.path.exists(path) and not os.path.isfile(path)  # A pipe or a device must never be replaced.
    try:
        with (
            nullcontext(path) if is_special else replacing(Path(os.path.realpath(path))) as target,
            target.open("wb") as file,
            zipfile.ZipFile(file, "w") as archive,
        ):
            # numpy.savez takes names as keywords, so it cannot store an output called "file".
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, array, allow_pickle=False)
    except OSError as error:
        raise Error(f"Cannot write {path}: {error.strerror or error}. Choose another path for --output.") from error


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
