"""Convolution and its transpose, of any rank, as GEMMs."""

import math
from collections.abc import Sequence

import numpy as np

from ...graph.geometry.sliding import AutoPad, per_axis, slides
from ..arguments import on_axis
from ..blocks import block_slices
from ..dtypes import widened
from ..registry import op
from .depthwise import depthwise
from .windows import WindowAxis, Windows, sliding_windows

# Unfolded patches are made and consumed in pieces of this size, so that they stay in cache.
_PATCH_ELEMENTS = 1 << 18
# BLAS packs the weights anew for every piece, which a narrower one would not repay.
_LEAST_PATCHES = 512


def check_weights(x: np.ndarray, w: np.ndarray, channels: int, group: int, kernel_shape: Sequence[int] | None) -> None:
    if x.ndim != w.ndim or x.ndim < 3 or group < 1 or x.shape[1] != channels or w.shape[0] % group:
        raise ValueError(f"an input of shape {x.shape} does not fit weights of shape {w.shape} in {group} group(s)")
    if kernel_shape and tuple(kernel_shape) != w.shape[2:]:
        raise ValueError(f"kernel_shape is {tuple(kernel_shape)}, but the weights have shape {w.shape}")


def add_bias(result: np.ndarray, bias: np.ndarray | None) -> np.ndarray:
    if bias is not None:
        if bias.shape != result.shape[1:2]:
            raise ValueError(f"expected a bias of shape {result.shape[1:2]}, but found {bias.shape}")
        result += on_axis(bias, 1, result.ndim)
    return result


@op("Conv")
@widened
def conv(
    x: np.ndarray,
    w: np.ndarray,
    b: np.ndarray | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> np.ndarray:
    check_weights(x, w, w.shape[1] * group, group, kernel_shape)
    windows = sliding_windows(x.shape, w.shape[2:], strides, dilations, pads, auto_pad)
    shape = (x.shape[0], w.shape[0], *windows.output_shape)
    if 0 in shape or w.size == 0:
        return add_bias(np.zeros(shape, x.dtype), b)
    is_depthwise = x.ndim == 4 and group == x.shape[1] == len(w)
    if is_depthwise and (result := depthwise(x, w[:, 0], windows)) is not None:
        return add_bias(result, b)
    weights = np.ascontiguousarray(w).reshape(group, w.shape[0] // group, -1)
    multiply = _pointwise if math.prod(windows.kernel_shape) == 1 else _unfolded
    return add_bias(multiply(x, weights, windows).reshape(shape), b)


def _pointwise(x: np.ndarray, weights: np.ndarray, windows: Windows) -> np.ndarray:
    group, _, depth = weights.shape
    pixels = np.ascontiguousarray(windows.view(windows.pad(x)))
    return weights @ pixels.reshape(len(x), group, depth, -1)


def _unfolded(x: np.ndarray, weights: np.ndarray, windows: Windows) -> np.ndarray:
    """Copy the windows of a band of output rows into a matrix, and multiply the weights by it."""
    group, filters, depth = weights.shape
    rows, row_size = windows.output_shape[0], math.prod(windows.output_shape[1:])
    result = np.empty((len(x), group, filters, rows * row_size), x.dtype)
    every_tap = (slice(None),) * (1 + len(windows.axes))
    band_elements = max(_PATCH_ELEMENTS, _LEAST_PATCHES * group * depth)
    for image, output in zip(x, result, strict=True):
        view = windows.view(windows.pad(image))
        for band in block_slices(rows, group * depth * row_size, band_elements):
            patches = np.ascontiguousarray(view[*every_tap, band]).reshape(group, depth, -1)
            np.matmul(weights, patches, out=output[..., band.start * row_size : band.stop * row_size])
    return result


@op("ConvTranspose")
@widened
def conv_transpose(
    x: np.ndarray,
    w: np.ndarray,
    b: np.ndarray | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    output_padding: Sequence[int] | None = None,
    output_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> np.ndarray:
    check_weights(x, w, w.shape[0], group, kernel_shape)
    rank = x.ndim - 2
    output_padding = per_axis(output_padding, rank, "output_padding", 0)
    # These are the windows of the convolution that this op transposes: one over the output for each input element.
    axes = []
    for axis, slide in enumerate(slides(w.shape[2:], strides, dilations, pads, auto_pad)):
        count, wanted = x.shape[axis + 2], output_shape[axis - rank] if output_shape else None
        before, after, size = slide.transposed(count, output_padding[axis], wanted)
        if size < 0:
            raise ValueError(f"the input is too small: the pads remove more than all of axis {axis + 2}")
        axes.append(WindowAxis(size, slide.kernel, slide.stride, slide.dilation, before, after, count))
    windows = Windows(tuple(axes))

    batch, depth, filters, taps = len(x), w.shape[0] // group, w.shape[1] * group, math.prod(w.shape[2:])
    weights = np.ascontiguousarray(w).reshape(group, depth, w.shape[1] * taps).swapaxes(1, 2)
    patches = weights @ np.ascontiguousarray(x).reshape(batch, group, depth, math.prod(x.shape[2:]))
    return add_bias(fold(patches.reshape(batch, filters, taps, *x.shape[2:]), windows), b)


def fold(patches: np.ndarray, windows: Windows) -> np.ndarray:
    """Sum patches of shape (batch, channels, taps, *window counts) into the image that the windows cover."""
    padded = np.zeros(patches.shape[:2] + windows.padded_shape, patches.dtype)
    for index, tap in enumerate(windows.taps()):
        padded[tap] += patches[:, :, index]
    return np.ascontiguousarray(padded[windows.interior])


@op("Col2Im")
@widened
def columns_to_image(
    x: np.ndarray,
    image_shape: np.ndarray,
    block_shape: np.ndarray,
    *,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> np.ndarray:
    taps = int(block_shape.prod())
    leading = (len(x), x.shape[1] // taps)
    windows = sliding_windows((*leading, *image_shape.tolist()), block_shape.tolist(), strides, dilations, pads)
    return fold(x.reshape(*leading, taps, *windows.output_shape), windows)
