"""Limits the threads of NumPy's BLAS for the length of a call."""

import functools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_limits: list[int] = []  # Of the calls in progress.
_original: list[int] = []


@functools.cache
def _libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


@contextmanager
def blas_limited_to(threads: int) -> Iterator[None]:
    """BLAS has one setting for the whole process. Calls that overlap get the lowest limit, and the last restores it."""
    with _lock:
        if not _limits:
            _original[:] = [library.num_threads for library in _libraries()]
        _limits.append(threads)
        _apply()
    try:
        yield
    finally:
        with _lock:
            _limits.remove(threads)
            _apply()


def _apply() -> None:
    for library, original in zip(_libraries(), _original, strict=True):
        library.set_num_threads(min([original, *_limits]))
