"""Keeps a helper off its caller's core. Linux may go on waking both on one core while the other is idle."""

import ctypes
import os
import sys
import time

_libc = ctypes.CDLL(None) if sys.platform == "linux" else None
current_core = ctypes.PyDLL(None).sched_getcpu if sys.platform == "linux" else lambda: -1  # It keeps the GIL.
_SECONDS_BETWEEN_MOVES = 0.01  # On a busy machine no core is better.


class Mover:
    """For one thread."""

    def __init__(self) -> None:
        self._next_move = 0.0

    def leave(self, core: int) -> None:
        if _libc is None or current_core() != core or time.monotonic() < self._next_move:
            return
        self._next_move, allowed = time.monotonic() + _SECONDS_BETWEEN_MOVES, os.sched_getaffinity(0)
        if others := allowed - {core}:
            mask = sum(1 << each for each in others).to_bytes(max(others) // 64 * 8 + 8, "little")
            # Python's own form would hold the GIL while this thread waits for the other core.
            _libc.sched_setaffinity(0, ctypes.c_size_t(len(mask)), mask)
            os.sched_setaffinity(0, allowed)
