"""Runs a `TrimStep`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from gpurt.graph.dims import symbols_in
from gpurt.graph.shapes.arithmetic import compile_dims
from gpurt.plan.steps import TrimStep
from gpurt.plan.symbols import Sizes, unmet
from gpurt.runtime.values import DeviceValue

if TYPE_CHECKING:
    from gpurt.runtime.context import Context


class Trimmer:
    def __init__(self, step: TrimStep) -> None:
        self._counts, self._needs, self._ranks = step.counts, step.requirements, list(map(len, step.shapes))
        dims = [*(need.holds for need in self._needs), *(size for shape in step.shapes for size in shape)]
        self._symbols = list(symbols_in(dims))
        self._compute = compile_dims(self._symbols, dims)

    def __call__(self, inputs: list[Any], sizes: Sizes, context: Context | None) -> Sequence[Any]:
        assert context is not None
        counts, *vectors = inputs
        if counts is not None:
            context.fetch_small_results()
            sizes.update(zip(self._counts, np.asarray(counts).tolist(), strict=True))
        numbers = iter(self._compute(*[sizes[symbol] for symbol in self._symbols]))
        for need, holds in zip(self._needs, numbers, strict=False):
            if not holds:
                raise unmet(need, sizes)
        return [_start_of(each, tuple(islice(numbers, rank))) for each, rank in zip(vectors, self._ranks, strict=True)]


def _start_of(vector: DeviceValue | np.ndarray, shape: tuple[int, ...]) -> DeviceValue | np.ndarray:
    if isinstance(vector, np.ndarray):
        return vector[: math.prod(shape)].reshape(shape)
    vector.shorten(shape)  # In place, since its context moves it if a later segment needs the arena.
    return vector
