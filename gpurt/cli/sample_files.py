"""Calibration samples in .npy and .npz files. Nothing is unpickled."""

import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gpurt.support.errors import Error

_DAMAGE = (ValueError, TypeError, SyntaxError, OverflowError, MemoryError, EOFError, tokenize.TokenError)


class SampleFiles:
    """Files are found at once, and read one at a time."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._files = [file for path in paths for file in _files_at(path)]

    def __len__(self) -> int:
        return len(self._files)

    def __iter__(self) -> Iterator[Any]:
        return map(_read, self._files)


def _files_at(path: Path) -> list[Path]:
    found = sorted(path.glob("*.np[yz]")) if path.is_dir() else [path] * path.exists()
    if not found:
        raise Error(f"Expected an .npy or .npz file, or a folder of them, but found none at {path}. Check the path.")
    return found


def _read(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            content = np.load(file, allow_pickle=False)
            return content if isinstance(content, np.ndarray) else dict(content)
    except OSError as error:
        raise Error(f"Cannot read the sample {path}: {error.strerror or error}. Check the file.") from error
    except (*_DAMAGE, zipfile.BadZipFile, zlib.error) as error:
        raise Error(f"The sample {path} holds no numeric arrays. Write it with numpy.save or numpy.savez.") from error
