"""Pooling over windows and over whole images."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from ...graph.geometry.sliding import AutoPad, per_axis
from ..arguments import along, attributes_of, check_indices, integers, on_axis
from ..dtypes import widened
from ..reduce.reductions import maximum_over, mean_over, sum_over, value_range
from ..registry import op
from .windows import Windows, sliding_windows


def _windows(
    x: np.ndarray,
    *,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sequence[int] | None = None,
    kernel_shape: Sequence[int],
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Windows:
    return sliding_windows(x.shape, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode, pooling=True)


def _pool(combine: np.ufunc, padded: np.ndarray, windows: Windows) -> np.ndarray:
    """Sums and maxima separate by axis, so a k x k window takes 2k passes and not k squared."""
    result = padded
    for position, axis in enumerate(windows.axes, 2):
        first, *others = (result[along(position, axis.tap(index))] for index in range(axis.kernel))
        result = combine(first, others[0]) if others else first
        for other in others[1:]:
            combine(result, other, out=result)
    return result


@op("MaxPool")
@widened
@attributes_of(_windows)
def max_pool(
    x: np.ndarray, *, storage_order: Literal[0, 1] = 0, outputs: int = 1, **attributes: Any
) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
    windows = _windows(x, **attributes)
    padded = windows.pad(x, value_range(x.dtype)[0])
    result = _pool(np.maximum, padded, windows)
    if outputs == 1:
        return result
    plane = math.prod(x.shape[2:])
    offsets = windows.pad(np.arange(plane).reshape(x.shape[2:], order="F" if storage_order else "C"), -1)
    indices = np.full(result.shape, -1, np.int64)
    # Backwards, so that the first of equal maxima is written last.
    for tap in reversed(list(windows.taps())):
        values = padded[tap]
        np.copyto(indices, offsets[tap], where=((values == result) | np.isnan(values)) & (offsets[tap] >= 0))
    planes = np.arange(x.shape[0] * x.shape[1]).reshape(x.shape[:2] + (1,) * len(windows.axes))
    return result, indices + planes * plane


@op("AveragePool")
@widened
@attributes_of(_windows)
def average_pool(x: np.ndarray, *, count_include_pad: int = 0, **attributes: Any) -> np.ndarray:
    windows = _windows(x, **attributes)
    divisor = np.ones((), x.dtype)
    for position, axis in enumerate(windows.axes, 2):
        # What a window covers beyond the declared padding never counts.
        low, high = (-axis.before, axis.size + axis.after) if count_include_pad else (0, axis.size)
        taps = axis.positions()
        divisor = divisor * on_axis(((taps >= low) & (taps < high)).sum(1).astype(x.dtype), position, x.ndim)
    return _pool(np.add, windows.pad(x), windows) / np.maximum(divisor, 1)


@op("LpPool")
@widened
@attributes_of(_windows)
def lp_pool(x: np.ndarray, *, p: int = 2, **attributes: Any) -> np.ndarray:
    windows = _windows(x, **attributes)
    return _pool(np.add, windows.pad(np.abs(x) ** p), windows) ** (1 / p)


@op("GlobalAveragePool")
@widened
def global_average_pool(x: np.ndarray) -> np.ndarray:
    return mean_over(x, tuple(range(2, x.ndim)))


@op("GlobalMaxPool")
@widened
def global_max_pool(x: np.ndarray) -> np.ndarray:
    return maximum_over(x, tuple(range(2, x.ndim)))


@op("GlobalLpPool")
@widened
def global_lp_pool(x: np.ndarray, *, p: int = 2) -> np.ndarray:
    return sum_over(np.abs(x) ** p, tuple(range(2, x.ndim))) ** (1 / p)


@op("MaxUnpool")
def max_unpool(
    x: np.ndarray,
    indices: np.ndarray,
    output_shape: np.ndarray | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> np.ndarray:
    rank = len(kernel_shape)
    strides, pads = per_axis(strides, rank, "strides", 1), per_axis(pads, 2 * rank, "pads", 0)
    sizes = [
        (size - 1) * strides[axis] + kernel_shape[axis] - pads[axis] - pads[rank + axis]
        for axis, size in enumerate(x.shape[2:])
    ]
    result = np.zeros([*x.shape[:2], *sizes] if output_shape is None else integers(output_shape), x.dtype)
    check_indices(indices, result.size, 0)
    result.reshape(-1)[indices] = x
    return result
