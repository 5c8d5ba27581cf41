"""Weights that lie in mapped files. A page of one counts as the process's memory only from when it is touched."""

import mmap
import tempfile
from contextlib import ExitStack, suppress
from typing import IO

import numpy as np

_STEP = 4 << 20
_PAGE = 4096
_SPILL_FILE_BYTES = 1 << 30  # A map holds its file open, so many arrays share one. The unwritten part takes no room.
_LEAST_SPILLED, _SPILL_ALLOWANCE = 64 << 10, 4 << 20


def forget_pages(view: np.ndarray | memoryview) -> None:
    """If it is of a read-only map, hands that map's pages back to the system. They are read again when touched."""
    owner: object = view
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    if isinstance(owner, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED") and memoryview(owner).readonly:
        with suppress(OSError):  # The process may have locked its pages.
            owner.madvise(mmap.MADV_DONTNEED)


def copied_out(view: memoryview) -> np.ndarray:
    """The bytes, in aligned memory that does not change with the file. They are never in memory twice."""
    copy = np.empty(len(view), np.uint8)
    for start in range(0, len(view), _STEP):
        copy[start : start + _STEP] = np.frombuffer(view[start : start + _STEP], np.uint8)
        forget_pages(view)
    return copy


class Spill:
    """Moves arrays of bytes to unnamed temporary files, once a few megabytes have come. A full disk only stops that."""

    def __init__(self) -> None:
        self._files = ExitStack()
        self._file: IO[bytes] | None = None
        self._mapped = np.empty(0, np.uint8)
        self._used = self._seen = 0

    def __call__(self, data: np.ndarray) -> np.ndarray:
        self._seen += data.nbytes
        if data.nbytes < _LEAST_SPILLED or self._seen <= _SPILL_ALLOWANCE:
            return data
        with suppress(OSError):
            if self._file is None or self._used + data.nbytes > len(self._mapped):
                self._start_file(max(_SPILL_FILE_BYTES, data.nbytes))
            assert self._file is not None
            start = self._file.seek(self._used)
            if self._file.write(data.data) == data.nbytes:
                self._used += -(-data.nbytes // _PAGE) * _PAGE
                return self._mapped[start : start + data.nbytes]
        return data

    def _start_file(self, nbytes: int) -> None:
        file = self._files.enter_context(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
        file.truncate(nbytes)
        self._mapped = np.frombuffer(mmap.mmap(file.fileno(), nbytes, access=mmap.ACCESS_READ), np.uint8)
        self._file, self._used = file, 0

    def close(self) -> None:
        """The arrays stay valid, and each file goes with the last of its own."""
        self._files.close()
