"""Ops that copy, cut, join or reorder elements by position."""

import itertools
from collections.abc import Sequence
from typing import Literal

import numpy as np

from ..arguments import along, integers, on_axis, positive_axes, positive_axis, scalar
from ..registry import op


@op("Transpose")
def transpose(x: np.ndarray, *, perm: Sequence[int] | None = None) -> np.ndarray:
    return x.transpose(perm)


@op("Expand")
def expand(x: np.ndarray, shape: np.ndarray) -> np.ndarray:
    return np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(integers(shape))))


@op("Tile")
def tile(x: np.ndarray, repeats: np.ndarray) -> np.ndarray:
    if repeats.size != x.ndim:
        raise ValueError(f"expected {x.ndim} repeat counts, one for each axis, but found {repeats.size}")
    return np.tile(x, integers(repeats))


@op("Concat")
def concat(first: np.ndarray, *others: np.ndarray, axis: int) -> np.ndarray:
    return np.concatenate((first, *others), axis)


def cut(x: np.ndarray, sizes: Sequence[int], axis: int) -> list[np.ndarray]:
    if sum(sizes) != x.shape[axis] or min(sizes, default=0) < 0:
        raise ValueError(f"cannot split axis {axis}, of size {x.shape[axis]}, into {list(sizes)}")
    edges = itertools.accumulate(sizes, initial=0)
    return [x[along(axis, slice(start, stop))] for start, stop in itertools.pairwise(edges)]


@op("Split")
def split(
    x: np.ndarray, sizes: np.ndarray | None = None, *, axis: int = 0, num_outputs: int | None = None, outputs: int
) -> tuple[np.ndarray, ...]:
    axis = positive_axis(axis, x.ndim)
    parts = (num_outputs or outputs) if sizes is None else sizes.size
    if parts != outputs:
        raise ValueError(f"cannot split into {parts} parts for {outputs} outputs")
    if sizes is not None:
        return tuple(cut(x, integers(sizes), axis))
    step = -(-x.shape[axis] // parts)
    return tuple(x[along(axis, slice(part * step, (part + 1) * step))] for part in range(parts))


@op("Slice")
def slice_(
    x: np.ndarray, starts: np.ndarray, ends: np.ndarray, axes: np.ndarray | None = None, steps: np.ndarray | None = None
) -> np.ndarray:
    chosen = positive_axes(range(starts.size) if axes is None else integers(axes), x.ndim)
    strides = [1] * starts.size if steps is None else integers(steps)
    if not len(chosen) == starts.size == ends.size == len(strides):
        raise ValueError("starts, ends, axes and steps must have one length")
    index = [slice(None)] * x.ndim
    for axis, start, end, step in zip(chosen, integers(starts), integers(ends), strides, strict=True):
        # Going backwards from before the first element, ONNX takes that element and Python takes none.
        index[axis] = slice(max(start, -x.shape[axis]), end, step)
    return x[tuple(index)]


@op("Pad")
def pad(
    x: np.ndarray,
    pads: np.ndarray,
    value: np.ndarray | None = None,
    axes: np.ndarray | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
) -> np.ndarray:
    chosen = positive_axes(range(x.ndim) if axes is None else integers(axes), x.ndim)
    amounts = integers(pads)
    if len(amounts) != 2 * len(chosen):
        raise ValueError(f"expected {2 * len(chosen)} pads, two for each axis, but found {len(amounts)}")
    widths = [(0, 0)] * x.ndim
    for axis, before, after in zip(chosen, amounts, amounts[len(chosen) :], strict=False):
        size = x.shape[axis]
        if size + before + after < 0:
            raise ValueError(f"the pads {before} and {after} remove more than the {size} elements of axis {axis}")
        # Negative pads crop, and do so first. A crop longer than the data eats into the other side's padding.
        x = x[along(axis, slice(max(-before, 0), max(size + min(after, 0), 0)))]
        added = size + before + after - x.shape[axis]
        leading = min(max(before, 0), added)
        widths[axis] = (leading, added - leading)
    if x.ndim == 0:
        return x
    if mode != "constant":
        return np.pad(x, widths, mode)
    shape = [size + before + after for size, (before, after) in zip(x.shape, widths, strict=True)]
    result = np.full(shape, 0 if value is None or value.size == 0 else scalar(value, "constant_value"), x.dtype)
    result[tuple(slice(before, before + size) for size, (before, _) in zip(x.shape, widths, strict=True))] = x
    return result


@op("CenterCropPad")
def center_crop_pad(x: np.ndarray, shape: np.ndarray, *, axes: Sequence[int] | None = None) -> np.ndarray:
    chosen = positive_axes(range(x.ndim) if axes is None else axes, x.ndim)
    growth = [size - x.shape[axis] for axis, size in zip(chosen, integers(shape), strict=True)]
    before = [int(each / 2) for each in growth]
    after = [each - leading for each, leading in zip(growth, before, strict=True)]
    return pad(x, np.array(before + after), None, np.array(chosen))


@op("Trilu")
def trilu(x: np.ndarray, k: np.ndarray | None = None, *, upper: int = 1) -> np.ndarray:
    diagonal = 0 if k is None else scalar(k, "k")
    rows, columns = x.shape[-2:]
    distance = np.arange(columns) - np.arange(rows)[:, None]
    return np.where(distance >= diagonal if upper else distance <= diagonal, x, np.zeros((), x.dtype))


@op("DepthToSpace")
def depth_to_space(x: np.ndarray, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> np.ndarray:
    batch, channels, height, width = x.shape
    depth, remainder = divmod(channels, blocksize**2)
    if remainder:
        raise ValueError(f"{channels} channels do not divide into blocks of {blocksize} x {blocksize}")
    if mode == "DCR":
        blocks = x.reshape(batch, blocksize, blocksize, depth, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        blocks = x.reshape(batch, depth, blocksize, blocksize, height, width).transpose(0, 1, 4, 2, 5, 3)
    return blocks.reshape(batch, depth, height * blocksize, width * blocksize)


@op("SpaceToDepth")
def space_to_depth(x: np.ndarray, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> np.ndarray:
    batch, channels, height, width = x.shape
    if height % blocksize or width % blocksize:
        raise ValueError(f"a {height} x {width} image does not divide into blocks of {blocksize} x {blocksize}")
    rows, columns = height // blocksize, width // blocksize
    blocks = x.reshape(batch, channels, rows, blocksize, columns, blocksize)
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return blocks.transpose(order).reshape(batch, channels * blocksize**2, rows, columns)


@op("ReverseSequence")
def reverse_sequence(
    x: np.ndarray, lengths: np.ndarray, *, batch_axis: Literal[0, 1] = 1, time_axis: Literal[0, 1] = 0
) -> np.ndarray:
    check_lengths(lengths, batch=x.shape[batch_axis], steps=x.shape[time_axis])
    time = on_axis(np.arange(x.shape[time_axis]), time_axis, 2)
    ends = on_axis(lengths, batch_axis, 2)
    source = np.where(time < ends, ends - 1 - time, time)
    batch = on_axis(np.arange(lengths.size), batch_axis, 2)
    return x[source, batch] if time_axis == 0 else x[batch, source]


def check_lengths(lengths: np.ndarray, *, batch: int, steps: int) -> None:
    if lengths.shape != (batch,):
        raise ValueError(f"expected {batch} sequence lengths, but found shape {lengths.shape}")
    if (outside := lengths[(lengths < 0) | (lengths > steps)]).size:
        raise ValueError(f"the sequence length {outside[0]} is outside 0 to {steps}")
