"""Elementwise ops that follow each other, run together on one cache-sized piece at a time."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from gpurt.runtime.cpu.arena import Block
from gpurt.runtime.cpu.helpers import Lane
from gpurt.runtime.cpu.pieces import dealt, tiles

_LEAST_ELEMENTS = 1 << 15
_PIECE_ELEMENTS = 1 << 17  # Between shorter calls, threads would spend their time waiting for the GIL.
_MOST_LINKS = 12  # No buffer is freed until its chain has run.


class Chain:
    MOST_LANES = 8  # More would only queue for the GIL.

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._shape, self.nanoseconds = shape, 0.0
        self._links: list[tuple[Callable[..., object], list[np.ndarray]]] = []
        self._seen_as: dict[Block, np.ndarray | None] = {}

    @staticmethod
    def suits(out: np.ndarray) -> bool:
        return out.size > _LEAST_ELEMENTS

    def takes(self, out: np.ndarray, touched: Sequence[tuple[Block, np.ndarray]]) -> bool:
        """Memory that is seen through two views could be read in one piece and written in another."""
        fits = out.shape == self._shape and len(self._links) < _MOST_LINKS
        return fits and all(self._seen_as.get(block, array) is array for block, array in touched)

    def add(
        self,
        formula: Callable[..., object],
        arrays: Sequence[np.ndarray],
        touched: Sequence[tuple[Block, np.ndarray]],
        cost: float,
    ) -> None:
        for block, array in touched:
            self._seen_as[block] = array if self._seen_as.get(block, array) is array else None
        self._links.append((formula, list(map(self._spread, arrays))))
        self.nanoseconds += cost * math.prod(self._shape)

    def lanes(self, count: int) -> list[Lane]:
        pieces = tiles(self._shape, _PIECE_ELEMENTS, count)
        return [
            [
                (formula, tuple([array[piece] if array.ndim else array for array in arrays]))
                for piece in share
                for formula, arrays in self._links
            ]
            for share in dealt(pieces, count)
        ]

    def _spread(self, array: np.ndarray) -> np.ndarray:
        if array.size == 1:
            return array.reshape(())
        return array if array.shape == self._shape else np.broadcast_to(array, self._shape)
