"""Turns a flat index into an offset in each of several strided tensors (see indexer.cuh)."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gpurt.graph.dims import Dim, Shape, divides, product

VECTOR_BYTES = 16


def widest_vec_size(itemsize: int, counts: Iterable[Dim]) -> int:
    """The most elements in one access, if it has to divide each of these sizes, strides and offsets."""
    vec_size = min(VECTOR_BYTES // itemsize, 8)
    for count in counts:
        while not divides(vec_size, count):
            vec_size //= 2
    return vec_size


@dataclass(frozen=True)
class Indexer:
    sizes: Shape
    strides: tuple[Shape, ...]  # For each tensor.

    @classmethod
    def over(cls, sizes: Sequence[Dim], *strides: Sequence[Dim], axes: Iterable[int] | None = None) -> Indexer:
        """Counts over `axes`, outermost first. Neighbours merge where they can, since each axis costs a division."""
        merged: list[tuple[Dim, Shape]] = []
        for axis in range(len(sizes)) if axes is None else axes:
            size, axis_strides = sizes[axis], tuple(each[axis] for each in strides)
            if merged and merged[-1][1] == tuple(stride * size for stride in axis_strides):
                merged[-1] = (merged[-1][0] * size, axis_strides)
            elif size != 1:
                merged.append((size, axis_strides))
        new_sizes, by_axis = zip(*merged or [(1, (0,) * len(strides))], strict=True)
        return cls(new_sizes, tuple(zip(*by_axis, strict=True)))

    @property
    def rank(self) -> int:
        return len(self.sizes)

    @property
    def count(self) -> Dim:
        return product(self.sizes)

    @property
    def arguments(self) -> Shape:
        return (*self.sizes, *(stride for strides in self.strides for stride in strides))

    def vec_size(self, itemsize: int, tensors: Sequence[int], offsets: Iterable[Dim]) -> int:
        """How many innermost elements these tensors can move at once, given all else that adds to an address."""
        if any(self.strides[tensor][-1] != 1 for tensor in tensors):
            return 1
        outer = (stride for tensor in tensors for stride in self.strides[tensor][:-1])
        return widest_vec_size(itemsize, (self.sizes[-1], *outer, *offsets))

    def vectorized(self, vec_size: int) -> Indexer:
        """The indexer that counts vectors of `vec_size` elements."""
        strides = tuple((*each[:-1], each[-1] * vec_size) for each in self.strides)
        return Indexer((*self.sizes[:-1], self.sizes[-1] // vec_size), strides)
