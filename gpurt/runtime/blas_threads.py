"""Limits the threads of NumPy's BLAS for the length of a call."""

import functools
import threading
from typing import Any

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_limits: list[int] = []  # Of the calls in progress.
_original: list[int] = []


@functools.cache
def _libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


def count_blas_threads() -> int:
    """As many as BLAS has while no call limits it. Apple's does not say, and is given one here."""
    with _lock:
        return max(_original if _limits else [library.num_threads for library in _libraries()], default=1)


def limit_blas(threads: int) -> None:
    """BLAS has one setting for the whole process. Calls that overlap get the lowest limit, and the last restores it."""
    with _lock:
        if not _limits:
            _original[:] = [library.num_threads for library in _libraries()]
        _limits.append(threads)
        _apply()


def unlimit_blas(threads: int) -> None:
    """Undoes one `limit_blas`."""
    with _lock:
        _limits.remove(threads)
        _apply()


def _apply() -> None:
    for library, original in zip(_libraries(), _original, strict=True):
        library.set_num_threads(min([original, *_limits]))
