"""Ops that read an image at fractional coordinates given by the data."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from ..arguments import integers, on_axis
from ..dtypes import is_integer, widen, widened
from ..registry import op
from .convolution import add_bias, check_weights
from .resize import cubic_weight
from .windows import sliding_windows

Mode = Literal["linear", "nearest", "cubic"]
Padding = Literal["zeros", "border", "reflection"]
# Indices along one axis, and the weights of the elements there.
Tap = tuple[np.ndarray, np.ndarray]


def _reflect(coordinate: np.ndarray, size: int, align_corners: int) -> np.ndarray:
    low, span = (0.0, size - 1) if align_corners else (-0.5, size)
    return low + span - np.abs((coordinate - low) % (2 * span) - span) if span else np.zeros_like(coordinate)


def _taps(
    coordinate: np.ndarray, size: int, mode: Mode = "linear", padding: Padding = "zeros", align_corners: int = 0
) -> list[Tap]:
    """The elements of one axis that contribute to each coordinate. Every index is in range."""
    if mode == "nearest":
        if padding == "reflection":
            coordinate = _reflect(coordinate, size, align_corners)
        neighbours = [(np.rint(coordinate), np.ones_like(coordinate))]
    else:
        floor = np.floor(coordinate)
        fraction = np.nan_to_num(coordinate - floor)
        if mode == "linear":
            neighbours = [(floor, 1 - fraction), (floor + 1, fraction)]
        else:
            neighbours = [(floor + step, cubic_weight(np.abs(fraction - step), -0.75)) for step in (-1, 0, 1, 2)]
    taps = []
    for position, weight in neighbours:
        if padding == "zeros":
            weight = weight * ((position >= 0) & (position < size))
        elif padding == "reflection":
            position = _reflect(position, size, align_corners)
        taps.append((np.nan_to_num(position).clip(0, size - 1).astype(np.intp), weight))
    return taps


def _sample(image: np.ndarray, taps: Sequence[Sequence[Tap]]) -> np.ndarray:
    """Interpolate an image of shape (channels, *spatial), given the taps of each spatial axis."""
    pixels = image.reshape(len(image), math.prod(image.shape[1:]))
    is_finite = np.isfinite(pixels).all()  # Otherwise a tap outside the image would bring in the NaN at its edge.

    def term(corner: Sequence[Tap]) -> np.ndarray:
        indices, weights = zip(*corner, strict=True)
        taken, weight = np.take(pixels, np.ravel_multi_index(indices, image.shape[1:]), 1), math.prod(weights)
        return taken * weight if is_finite else np.where(weight == 0, 0, taken * weight)

    return functools.reduce(np.add, map(term, itertools.product(*taps)))


@op("GridSample")
@widened
def grid_sample(
    x: np.ndarray, grid: np.ndarray, *, align_corners: int = 0, mode: Mode = "linear", padding_mode: Padding = "zeros"
) -> np.ndarray:
    if grid.ndim != x.ndim or len(grid) != len(x) or grid.shape[-1] != x.ndim - 2:
        raise ValueError(f"a grid of shape {grid.shape} does not fit an input of shape {x.shape}")
    result = np.empty(x.shape[:2] + grid.shape[1:-1], x.dtype)
    for image, points, output in zip(x, widen(grid), result, strict=True):
        taps = []
        # The grid lists coordinates from the last axis to the first.
        for size, unit in zip(image.shape[1:], np.moveaxis(points, -1, 0)[::-1], strict=True):
            coordinate = (unit + 1) / 2 * (size - 1) if align_corners else ((unit + 1) * size - 1) / 2
            taps.append(_taps(coordinate, size, mode, padding_mode, align_corners))
        output[...] = _sample(image.astype(np.float64) if is_integer(x.dtype) else image, taps)
    return result


@op("AffineGrid")
@widened
def affine_grid(theta: np.ndarray, size: np.ndarray, *, align_corners: int = 0) -> np.ndarray:
    shape = integers(size)[2:]
    lines = [np.linspace(-1, 1, n) if align_corners and n > 1 else (2 * np.arange(n) + 1) / n - 1 for n in shape]
    points = np.stack([*np.meshgrid(*lines, indexing="ij")[::-1], np.ones(shape)], -1).astype(theta.dtype)
    return (points.reshape(-1, len(shape) + 1) @ theta.swapaxes(1, 2)).reshape(len(theta), *shape, len(shape))


@op("DeformConv")
@widened
def deform_conv(
    x: np.ndarray,
    w: np.ndarray,
    offset: np.ndarray,
    b: np.ndarray | None = None,
    mask: np.ndarray | None = None,
    *,
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    offset_group: int = 1,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> np.ndarray:
    check_weights(x, w, w.shape[1] * group, group, kernel_shape)
    windows = sliding_windows(x.shape, w.shape[2:], strides, dilations, pads)
    rank, taps, counts = x.ndim - 2, math.prod(w.shape[2:]), windows.output_shape
    if offset.shape != (expected := (len(x), offset_group * taps * rank, *counts)):
        raise ValueError(f"expected offsets of shape {expected}, but found {offset.shape}")
    if x.shape[1] % offset_group:
        raise ValueError(f"{x.shape[1]} channels do not divide into {offset_group} offset groups")
    offset = offset.reshape(len(x), offset_group, taps, rank, *counts)
    mask = None if mask is None else mask.reshape(len(x), offset_group, taps, *counts)
    kernel_index = np.indices(w.shape[2:]).reshape(rank, taps)
    # For each axis, where every tap of every window would read without an offset.
    regular = [
        axis.positions().T[kernel_index[index]].reshape(taps, *(1,) * index, axis.count, *(1,) * (rank - index - 1))
        for index, axis in enumerate(windows.axes)
    ]
    weights = w.reshape(group, len(w) // group, w.shape[1] * taps)
    result = np.empty((len(x), len(w), *counts), x.dtype)
    patches = np.empty((offset_group, x.shape[1] // offset_group, taps, *counts), x.dtype)
    for item, image in enumerate(x):
        for part, channels in enumerate(np.split(image, offset_group)):
            moved = [regular[axis].astype(x.dtype) + offset[item, part, :, axis] for axis in range(rank)]
            patches[part] = _sample(channels, list(map(_taps, moved, x.shape[2:])))
            if mask is not None:
                patches[part] *= mask[item, part]
        result[item] = (weights @ patches.reshape(group, weights.shape[2], math.prod(counts))).reshape(result.shape[1:])
    return add_bias(result, b)


def _bin_taps(start: float, length: float, bins: int, sampling_ratio: int, size: int) -> list[Tap]:
    """Taps of shape (bins, samples in a bin) for one axis of a region."""
    samples = sampling_ratio if sampling_ratio > 0 else max(math.ceil(length / bins), 0)
    coordinate = start + (np.arange(bins)[:, None] + (np.arange(samples) + 0.5) / max(samples, 1)) * (length / bins)
    # Within one pixel of the image a sample takes the edge's value; further out it is zero.
    near = (coordinate >= -1) & (coordinate <= size)
    return [(index, weight * near) for index, weight in _taps(coordinate.clip(0, size - 1), size)]


def _average_bins(image: np.ndarray, rows: list[Tap], columns: list[Tap]) -> np.ndarray:
    """The mean of bilinear samples separates by axis, into a matrix on either side of the covered pixels."""
    matrices, spans = [], []
    for taps in (rows, columns):
        indices, weights = (np.concatenate(each, 1) for each in zip(*taps, strict=True))
        first, last = indices.min(), indices.max()
        matrix = np.zeros((len(indices), last + 1 - first), image.dtype)
        np.add.at(matrix, (on_axis(np.arange(len(indices)), 0, 2), indices - first), weights / taps[0][0].shape[1])
        matrices.append(matrix)
        spans.append(slice(first, last + 1))
    return matrices[0] @ image[:, *spans] @ matrices[1].T


def _largest_in_bins(image: np.ndarray, rows: list[Tap], columns: list[Tap]) -> np.ndarray:
    """ONNX's reference and ONNX Runtime take the largest weighted corner, not the largest interpolated sample."""
    corners = (
        (image[:, row[:, :, None, None], column] * (row_weight[:, :, None, None] * column_weight)).max((2, 4))
        for (row, row_weight), (column, column_weight) in itertools.product(rows, columns)
    )
    return functools.reduce(np.maximum, corners)


@op("RoiAlign")
@widened
def roi_align(
    x: np.ndarray,
    rois: np.ndarray,
    batch_indices: np.ndarray,
    *,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = "half_pixel",
    mode: Literal["avg", "max"] = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> np.ndarray:
    if x.ndim != 4 or rois.shape != (batch_indices.size, 4):
        raise ValueError(f"images {x.shape}, regions {rois.shape} and indices {batch_indices.shape} do not fit")
    if not np.isfinite(rois).all():
        raise ValueError("the corners of every region must be finite")
    if (outside := batch_indices[(batch_indices < 0) | (batch_indices >= len(x))]).size:
        raise IndexError(f"batch index {outside[0]} is out of range for {len(x)} images")
    aligned = coordinate_transformation_mode == "half_pixel"
    corners = rois * spatial_scale - (0.5 if aligned else 0)
    extents = np.maximum(corners[:, 2:] - corners[:, :2], -np.inf if aligned else 1)
    pool = _average_bins if mode == "avg" else _largest_in_bins
    result = np.zeros((len(rois), x.shape[1], output_height, output_width), x.dtype)
    for output, item, (left, top, _, _), (width, height) in zip(result, batch_indices, corners, extents, strict=True):
        rows = _bin_taps(top, height, output_height, sampling_ratio, x.shape[2])
        columns = _bin_taps(left, width, output_width, sampling_ratio, x.shape[3])
        if rows[0][0].size and columns[0][0].size:
            output[...] = pool(x[item], rows, columns)
    return result
