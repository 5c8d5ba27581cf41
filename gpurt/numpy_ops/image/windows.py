"""The geometry of sliding windows, shared by convolution and pooling."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ...graph.geometry.sliding import AutoPad, slides

Subscript = tuple[Any, ...]


@dataclass(frozen=True)
class WindowAxis:
    """Windows along one axis: `count` of them, over `size` elements with declared pads `before` and `after`."""

    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    count: int

    @property
    def padded_size(self) -> int:
        """A pooling's last window may reach past the declared padding."""
        reach = (self.count - 1) * self.stride + (self.kernel - 1) * self.dilation + 1
        return max(reach, self.before + self.size)

    def tap(self, index: int) -> slice:
        """The element at `index` in every window, as a slice of the padded axis."""
        start = index * self.dilation
        return slice(start, start + self.count * self.stride, self.stride)

    def positions(self) -> np.ndarray:
        """The input coordinate of each tap of each window: shape (count, kernel)."""
        return np.arange(self.count)[:, None] * self.stride + np.arange(self.kernel) * self.dilation - self.before


@dataclass(frozen=True)
class Windows:
    """Windows over the trailing axes of an array."""

    axes: tuple[WindowAxis, ...]

    @property
    def output_shape(self) -> tuple[int, ...]:
        return tuple(axis.count for axis in self.axes)

    @property
    def padded_shape(self) -> tuple[int, ...]:
        return tuple(axis.padded_size for axis in self.axes)

    @property
    def kernel_shape(self) -> tuple[int, ...]:
        return tuple(axis.kernel for axis in self.axes)

    @property
    def interior(self) -> Subscript:
        """Where the input lies in the padded array."""
        return ..., *(slice(axis.before, axis.before + axis.size) for axis in self.axes)

    def pad(self, x: np.ndarray, fill: float = 0) -> np.ndarray:
        shape = x.shape[: -len(self.axes)] + self.padded_shape
        if shape == x.shape:
            return x
        padded = np.full(shape, fill, x.dtype)
        padded[self.interior] = x
        return padded

    def view(self, padded: np.ndarray) -> np.ndarray:
        """All windows of a padded array, without a copy: shape (..., *kernel_shape, *output_shape)."""
        rank = len(self.axes)
        steps = list(zip(self.axes, padded.strides[-rank:], strict=True))
        return as_strided(
            padded,
            padded.shape[:-rank] + self.kernel_shape + self.output_shape,
            (
                *padded.strides[:-rank],
                *(axis.dilation * step for axis, step in steps),
                *(axis.stride * step for axis, step in steps),
            ),
            writeable=False,
        )

    def taps(self) -> Iterator[Subscript]:
        """For each kernel position in row-major order, the slices of the padded array that it reads."""
        for position in np.ndindex(self.kernel_shape):
            yield ..., *(axis.tap(index) for axis, index in zip(self.axes, position, strict=True))


def sliding_windows(
    shape: Sequence[int],
    kernel_shape: Sequence[int],
    strides: Sequence[int] | None,
    dilations: Sequence[int] | None,
    pads: Sequence[int] | None,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    *,
    pooling: bool = False,
) -> Windows:
    """The windows that ONNX's attributes describe, over an input of shape (batch, channels, *spatial)."""
    rank = len(kernel_shape)
    if not rank or len(shape) != rank + 2:
        raise ValueError(f"a window of shape {tuple(kernel_shape)} needs an input of rank {rank + 2}, not {shape}")
    axes = []
    for axis, slide in enumerate(slides(kernel_shape, strides, dilations, pads, auto_pad), 2):
        size = shape[axis]
        before, after, count = slide.over(size, ceil_mode, shape[0] if pooling else None)
        if count < 0 or (count == 0 and size > 0):
            raise ValueError(
                f"the input is too small: axis {axis} of shape {tuple(shape)} has {size + before + after} "
                f"elements with its padding, but the window spans {slide.span}"
            )
        axes.append(WindowAxis(size, slide.kernel, slide.stride, slide.dilation, before, after, count))
    return Windows(tuple(axes))
