"""Axes that a kernel steps through by a flat index, with their strides in one or more tensors (see indexer.cuh)."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gpurt.graph.dims import Dim, Shape, divides, product

VECTOR_BYTES = 16


def widest_lanes(itemsize: int, counts: Iterable[Dim]) -> int:
    """The most elements in one access, if it has to divide each of these sizes, strides and offsets."""
    lanes = min(VECTOR_BYTES // itemsize, 8)
    for count in counts:
        while not divides(lanes, count):
            lanes //= 2
    return lanes


@dataclass(frozen=True)
class Walk:
    sizes: Shape
    strides: tuple[Shape, ...]  # For each tensor.

    @classmethod
    def over(cls, sizes: Sequence[Dim], *strides: Sequence[Dim], axes: Iterable[int] | None = None) -> Walk:
        """Walks `axes`, outermost first. Neighbours merge where they can, since each axis costs a division."""
        runs: list[tuple[Dim, Shape]] = []
        for axis in range(len(sizes)) if axes is None else axes:
            size, steps = sizes[axis], tuple(each[axis] for each in strides)
            if runs and runs[-1][1] == tuple(step * size for step in steps):
                runs[-1] = (runs[-1][0] * size, steps)
            elif size != 1:
                runs.append((size, steps))
        runs = runs or [(1, (0,) * len(strides))]
        return cls(tuple(size for size, _ in runs), tuple(zip(*(steps for _, steps in runs), strict=True)))

    @property
    def rank(self) -> int:
        return len(self.sizes)

    @property
    def count(self) -> Dim:
        return product(self.sizes)

    @property
    def arguments(self) -> Shape:
        return (*self.sizes, *(stride for strides in self.strides for stride in strides))

    def lanes(self, itemsize: int, tensors: Sequence[int], offsets: Iterable[Dim]) -> int:
        """How many innermost elements these tensors can move at once, given all else that adds to an address."""
        if any(self.strides[tensor][-1] != 1 for tensor in tensors):
            return 1
        outer = (stride for tensor in tensors for stride in self.strides[tensor][:-1])
        return widest_lanes(itemsize, (self.sizes[-1], *outer, *offsets))

    def in_runs(self, lanes: int) -> Walk:
        """The walk over the first of every `lanes` elements."""
        strides = tuple((*each[:-1], each[-1] * lanes) for each in self.strides)
        return Walk((*self.sizes[:-1], self.sizes[-1] // lanes), strides)
