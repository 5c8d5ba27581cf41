"""Device memory as the plan sees it: buffers of symbolic size, and strided views of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum

import numpy as np

from gpurt.graph.dims import Dim, Shape, divides, equal, product, round_up, select

CHANNEL_MULTIPLE = 8  # 16 bytes of a 16-bit type: what one thread loads at once.
TO_CHANNELS_LAST = (0, 2, 3, 1)


class Lifetime(Enum):
    CALL = "call"  # In the arena, from the first step that names it to the last.
    MODEL = "model"  # A weight: read-only, and shared by all contexts.
    CONTEXT = "context"  # Workspace that is zero when the context is made, and kept between steps and calls.
    FAULT = "fault"  # A word of pinned host memory, set by a kernel that meets bad data.


@dataclass(eq=False)
class Buffer:
    """Every buffer starts on a multiple of 256 bytes."""

    nbytes: Dim
    lifetime: Lifetime = Lifetime.CALL
    data: np.ndarray | None = None  # A weight's bytes, until they are uploaded.
    uploaded: tuple[object, int] | None = None  # Then the memory that holds them, and their address.
    message: str = ""  # What a fault means.


def dense_strides(shape: Sequence[Dim]) -> Shape:
    return tuple(product(shape[axis + 1 :]) for axis in range(len(shape)))


@dataclass(frozen=True)
class Tensor:
    """A view of a buffer. The shape is always ONNX's, whatever the layout; strides and offset count elements."""

    buffer: Buffer
    dtype: np.dtype
    shape: Shape
    strides: Shape
    offset: Dim = 0
    padding: Dim = 0  # Zeros that follow the innermost axis in memory. Whoever writes the tensor writes them too.

    @classmethod
    def new(cls, dtype: np.dtype, shape: Sequence[Dim], order: Sequence[int] = (), multiple: int = 1) -> Tensor:
        """An arena tensor with its axes stored in `order`, and the innermost padded to a `multiple`."""
        order = order or range(len(shape))
        stored = [shape[axis] for axis in order]
        padding: Dim = 0
        if multiple > 1:
            padding = round_up(stored[-1], multiple) - stored[-1]
            stored[-1] += padding
        by_axis = dict(zip(order, dense_strides(stored), strict=True))
        strides = tuple(by_axis[axis] for axis in range(len(shape)))
        return cls(Buffer(product(stored) * dtype.itemsize), dtype, tuple(shape), strides, padding=padding)

    @classmethod
    def new_channels_last(cls, dtype: np.dtype, shape: Shape) -> Tensor:
        return cls.new(dtype, shape, TO_CHANNELS_LAST, CHANNEL_MULTIPLE)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return product(self.shape)

    @property
    def padded_channels(self) -> Dim:
        """The elements that a pixel of a channels-last tensor takes."""
        return round_up(self.shape[1], CHANNEL_MULTIPLE)

    def _has_strides(self, strides: Shape) -> bool:
        return all(size == 1 or a == b for size, a, b in zip(self.shape, self.strides, strides, strict=True))

    @property
    def is_aligned(self) -> bool:
        """Whether it starts on a multiple of 16 bytes."""
        return divides(16, self.offset * self.dtype.itemsize)

    @property
    def is_dense(self) -> bool:
        return self._has_strides(dense_strides(self.shape))

    @property
    def is_channels_last(self) -> bool:
        if self.rank != 4 or not self.is_aligned:
            return False
        ideal = Tensor.new_channels_last(self.dtype, self.shape)
        return self.padding == ideal.padding and self._has_strides(ideal.strides)

    def view(self, shape: Sequence[Dim], strides: Sequence[Dim], skip: Dim = 0) -> Tensor:
        return replace(self, shape=tuple(shape), strides=tuple(strides), offset=self.offset + skip, padding=0)

    def transposed(self, order: Sequence[int]) -> Tensor:
        return self.view([self.shape[axis] for axis in order], [self.strides[axis] for axis in order])

    def sliced(self, axis: int, start: Dim, size: Dim, step: int = 1) -> Tensor:
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = size, strides[axis] * step
        return self.view(shape, strides, start * self.strides[axis])

    def broadcast_to(self, shape: Shape) -> Tensor:
        added = len(shape) - self.rank
        strides = [
            stride if size == wanted and size != 1 else select(equal(size, 1), 0, stride)
            for size, stride, wanted in zip(self.shape, self.strides, shape[added:], strict=True)
        ]
        return self.view(shape, [0] * added + strides)

    def merged_axes(self) -> list[tuple[Dim, Dim]]:
        """The size and stride of each axis, innermost first, once contiguous neighbours are merged."""
        merged: list[tuple[Dim, Dim]] = []
        for size, stride in zip(reversed(self.shape), reversed(self.strides), strict=True):
            if merged and stride == merged[-1][0] * merged[-1][1]:
                merged[-1] = (merged[-1][0] * size, merged[-1][1])
            elif size != 1:
                merged.append((size, stride))
        return merged

    def reshaped(self, shape: Sequence[Dim]) -> Tensor | None:
        """The same elements under another shape, or None if that would take a copy."""
        if self.is_dense:
            return self.view(shape, dense_strides(shape))
        merged = self.merged_axes()
        strides: list[Dim] = []
        covered: Dim = 1
        for size in reversed(shape):
            if not merged and size != 1:
                return None
            strides.append(merged[0][1] * covered if merged else 0)
            covered *= size
            if merged and covered == merged[0][0]:
                merged, covered = merged[1:], 1
        return None if merged else self.view(shape, strides[::-1])
