"""Ops that work along rows or within planes, a cache-sized run of those at a time."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gpurt.graph.facts import FLOAT32
from gpurt.numpy_ops.arguments import integers, positive_axis
from gpurt.runtime.cpu.chains import Chain
from gpurt.runtime.cpu.kernels.elementwise import EXP_COST, ONE, PASS_COST, numbers
from gpurt.runtime.cpu.ops import kernel
from gpurt.runtime.cpu.pieces import dealt, tiles
from gpurt.runtime.cpu.recorder import Recorder

_PIECE_ELEMENTS = 1 << 16
# BLAS sums a short row several times as fast as NumPy does. On a longer one, NumPy's pairwise order is more accurate.
_LONGEST_DOT = 1 << 13
_ONES = np.ones((_LONGEST_DOT, 1), FLOAT32)


def row_sums(x: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """Along the last axis, which stays with a size of 1."""
    if x.shape[-1] > _LONGEST_DOT:
        return np.add.reduce(x, -1, out=out, keepdims=True)
    return np.matmul(x, _ONES[: x.shape[-1]], out)


def _each_row(recorder: Recorder, function: Callable[..., None], x: np.ndarray, out: np.ndarray, cost: float) -> None:
    count = recorder.count_lanes(x.size * cost, min(len(x), Chain.MOST_LANES))
    if count == 1 and x.size <= _PIECE_ELEMENTS:
        recorder.call(function, x, out)
        return
    pieces = tiles(x.shape[:1], min(count, 2) * _PIECE_ELEMENTS // x[0].size, count)
    recorder.share([[(function, (x[at], out[at])) for at in share] for share in dealt(pieces, count)])


def _mean(length: np.ndarray, x: np.ndarray, out: np.ndarray) -> None:
    np.divide(row_sums(x, out), length, out)


def _mean_from(recorder: Recorder, x: np.ndarray, axis: int, keeps_axes: bool) -> bool:
    if x.dtype != FLOAT32 or not x.flags.c_contiguous:
        return False
    rows = x.reshape(math.prod(x.shape[:axis]), -1)
    out = recorder.output(x.shape[:axis] + (1,) * (x.ndim - axis) * keeps_axes)
    _each_row(recorder, partial(_mean, *numbers(rows.shape[1])), rows, out.reshape(-1, 1), PASS_COST)
    return True


@kernel("GlobalAveragePool")
def global_average_pool(recorder: Recorder, x: np.ndarray) -> bool:
    return x.ndim > 2 and _mean_from(recorder, x, 2, True)


@kernel("ReduceMean")
def reduce_mean(recorder: Recorder, x: np.ndarray, axes: np.ndarray | None = None) -> bool:
    chosen = [] if axes is None else sorted(positive_axis(axis, x.ndim) for axis in integers(axes))
    is_trailing = bool(chosen) and chosen == list(range(chosen[0], x.ndim))
    return is_trailing and _mean_from(recorder, x, chosen[0], bool(recorder.op.attributes.get("keepdims", 1)))


def _softmax(x: np.ndarray, out: np.ndarray) -> None:
    np.exp(np.subtract(x, np.maximum.reduce(x, 1, keepdims=True), out), out)
    np.multiply(out, np.divide(ONE, row_sums(out)), out)


@kernel("Softmax")
def softmax(recorder: Recorder, x: np.ndarray) -> bool:
    if x.dtype != FLOAT32 or positive_axis(recorder.op.attributes.get("axis", -1), x.ndim) != x.ndim - 1:
        return False
    rows = recorder.dense(x).reshape(-1, x.shape[-1])
    _each_row(recorder, _softmax, rows, recorder.output_over(x.shape).reshape(rows.shape), EXP_COST + 3 * PASS_COST)
    return True


def _layer_norm(
    scale: np.ndarray, bias: np.ndarray | None, length: np.ndarray, epsilon: np.ndarray, x: np.ndarray, out: np.ndarray
) -> None:
    np.subtract(x, row_sums(x) / length, out)
    np.divide(out, np.sqrt(np.vecdot(out, out) / length + epsilon)[:, None], out)
    np.multiply(out, scale, out)
    if bias is not None:
        np.add(out, bias, out)


@kernel("LayerNormalization")
def layer_norm(recorder: Recorder, x: np.ndarray, scale: np.ndarray, bias: np.ndarray | None = None) -> bool:
    op = recorder.op
    is_usual = positive_axis(op.attributes.get("axis", -1), x.ndim) == x.ndim - 1 and len(op.writes) == 1
    if not is_usual or x.dtype != FLOAT32 or op.attributes.get("stash_type", 1) != 1 or not all(op.is_constant[1:]):
        return False
    if any(each is not None and (each.shape, each.dtype) != (x.shape[-1:], FLOAT32) for each in (scale, bias)):
        return False
    rows = recorder.dense(x).reshape(-1, x.shape[-1])
    function = partial(_layer_norm, scale, bias, *numbers(x.shape[-1], op.attributes.get("epsilon", 1e-5)))
    _each_row(recorder, function, rows, recorder.output_over(x.shape).reshape(rows.shape), 6 * PASS_COST)
    return True


def _pool(function: Callable[..., Any], planes: np.ndarray, out: np.ndarray) -> None:
    (out[None],) = function(planes[None])


@kernel("AveragePool", "MaxPool")
def pool(recorder: Recorder, x: np.ndarray) -> bool:
    if x.dtype != FLOAT32 or x.ndim < 3 or x.size <= _PIECE_ELEMENTS or len(recorder.op.writes) > 1:
        return False
    sides = recorder.op.function(x[:1, :0])[0].shape[2:]
    planes = recorder.dense(x).reshape(-1, *x.shape[2:])
    out = recorder.output(x.shape[:2] + sides).reshape(len(planes), *sides)
    _each_row(recorder, partial(_pool, recorder.op.function), planes, out, 4 * PASS_COST)
    return True
