"""The geometry of sliding windows, shared by convolution and pooling."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.lib.stride_tricks import as_strided

AutoPad = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]
Subscript = tuple[Any, ...]


def per_axis(values: Sequence[int] | None, length: int, name: str, default: int) -> tuple[int, ...]:
    """An attribute with a value for each spatial axis. Its default is also the least that it may be."""
    if not values:
        return (default,) * length
    if len(values) != length or min(values) < default:
        raise ValueError(f"{name} must be {length} numbers of {default} or more, but is {list(values)}")
    return tuple(values)


def split_padding(total: int, auto_pad: AutoPad) -> tuple[int, int]:
    half = total // 2
    return (half, total - half) if auto_pad == "SAME_UPPER" else (total - half, half)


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
    kernel_shape = per_axis(kernel_shape, rank, "kernel_shape", 1)
    strides, dilations = per_axis(strides, rank, "strides", 1), per_axis(dilations, rank, "dilations", 1)
    pads = per_axis(pads if auto_pad == "NOTSET" else None, 2 * rank, "pads", 0)
    axes = []
    for axis, (size, kernel, stride, dilation) in enumerate(
        zip(shape[2:], kernel_shape, strides, dilations, strict=True)
    ):
        span = (kernel - 1) * dilation + 1
        before, after = pads[axis], pads[rank + axis]
        if auto_pad in ("SAME_UPPER", "SAME_LOWER"):
            before, after = split_padding(max(0, (-(-size // stride) - 1) * stride + span - size), auto_pad)
        slack = size + before + after - span
        count = (-(-slack // stride) if ceil_mode else slack // stride) + 1
        if pooling and (size > 0 or shape[0] == 0) and -stride < slack < 0:
            count = 1  # ONNX Runtime and Paddle divide towards zero, and so cut one window down to a small input.
        if ceil_mode and (count - 1) * stride >= size + before:
            count -= 1  # That window would start in the trailing padding.
        if count < 0 or (count == 0 and size > 0):
            raise ValueError(
                f"the input is too small: axis {axis + 2} of shape {tuple(shape)} has {size + before + after} "
                f"elements with its padding, but the window spans {span}"
            )
        axes.append(WindowAxis(size, kernel, stride, dilation, before, after, count))
    return Windows(tuple(axes))
