"""Normalisations, softmax among them."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from ..arguments import on_axis, positive_axes, positive_axis
from ..blocks import block_slices
from ..dtypes import numpy_dtype, widen, widened
from ..registry import op
from .reductions import l1_norm_over, l2_norm_over, maximum_over, mean_over, sum_over


def _as_rows(x: np.ndarray, axis: int) -> np.ndarray:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def _stashed(x: np.ndarray, stash_type: int) -> np.ndarray:
    """`x` in the precision that statistics are taken in: what the model asks for, and float32 at least."""
    x = widen(x)
    return x.astype(np.float64, copy=False) if numpy_dtype(stash_type) == np.float64 else x


def _standardize(rows: np.ndarray, epsilon: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rows with mean 0 and variance 1, their means, and the inverses of their deviations."""
    count, length = rows.shape
    result = np.empty(rows.shape, rows.dtype)
    mean, inverse = np.empty((2, count, 1), rows.dtype)
    for block in block_slices(count, length):
        mean[block] = mean_over(rows[block], (1,))
        centered = np.subtract(rows[block], mean[block], out=result[block])
        inverse[block, 0] = 1 / np.sqrt(np.vecdot(centered, centered) / length + epsilon)
        centered *= inverse[block]
    return result, mean, inverse


@op("LayerNormalization")
def layer_normalization(
    x: np.ndarray,
    scale: np.ndarray,
    bias: np.ndarray | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    axis = positive_axis(axis, x.ndim)
    rows, mean, inverse = _standardize(_as_rows(_stashed(x, stash_type), axis), epsilon)
    result = rows.reshape(x.shape)
    result *= widen(scale)
    if bias is not None:
        result += widen(bias)
    shape, stash = x.shape[:axis] + (1,) * (x.ndim - axis), numpy_dtype(stash_type)
    return result.astype(x.dtype, copy=False), mean.reshape(shape).astype(stash), inverse.reshape(shape).astype(stash)


@op("RMSNormalization")
def rms_normalization(
    x: np.ndarray, scale: np.ndarray, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> np.ndarray:
    rows = _as_rows(_stashed(x, stash_type), positive_axis(axis, x.ndim))
    result = (rows / np.sqrt(np.vecdot(rows, rows) / rows.shape[1] + epsilon)[:, None]).reshape(x.shape)
    result *= widen(scale)
    return result.astype(scale.dtype, copy=False)


def _per_channel(vector: np.ndarray, x: np.ndarray) -> np.ndarray:
    channels = x.shape[1] if x.ndim > 1 else 1
    if vector.shape != (channels,):
        raise ValueError(f"expected one parameter for each of {channels} channels, but found shape {vector.shape}")
    return on_axis(widen(vector), 1, x.ndim)


@op("GroupNormalization")
def group_normalization(
    x: np.ndarray, scale: np.ndarray, bias: np.ndarray, *, epsilon: float = 1e-5, num_groups: int, stash_type: int = 1
) -> np.ndarray:
    if num_groups < 1 or x.shape[1] % num_groups:
        raise ValueError(f"{x.shape[1]} channels do not divide into {num_groups} groups")
    rows = _stashed(x, stash_type).reshape(len(x) * num_groups, math.prod(x.shape[1:]) // num_groups)
    result = _standardize(rows, epsilon)[0].reshape(x.shape)
    result *= _per_channel(scale, x)
    result += _per_channel(bias, x)
    return result.astype(x.dtype, copy=False)


@op("InstanceNormalization")
def instance_normalization(x: np.ndarray, scale: np.ndarray, bias: np.ndarray, *, epsilon: float = 1e-5) -> np.ndarray:
    return group_normalization(x, scale, bias, epsilon=epsilon, num_groups=x.shape[1])


@op("BatchNormalization")
def batch_normalization(
    x: np.ndarray,
    scale: np.ndarray,
    bias: np.ndarray,
    running_mean: np.ndarray,
    running_variance: np.ndarray,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> tuple[np.ndarray, ...]:
    data = widen(x)
    mean, variance = _per_channel(running_mean, x), _per_channel(running_variance, x)
    updated = []
    if training_mode:
        axes = (0, *range(2, x.ndim))
        mean = mean_over(data, axes)
        variance = mean_over(np.square(data - mean), axes)
        for running, current in ((running_mean, mean), (running_variance, variance)):
            updated.append((widen(running) * momentum + current.ravel() * (1 - momentum)).astype(running.dtype))
    result = data - mean
    result *= _per_channel(scale, x) / np.sqrt(variance + epsilon)
    result += _per_channel(bias, x)
    return result.astype(x.dtype, copy=False), *updated


@op("MeanVarianceNormalization")
@widened
def mean_variance_normalization(x: np.ndarray, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9) -> np.ndarray:
    chosen = positive_axes(axes, x.ndim)
    centered = x - mean_over(x, chosen)
    return centered / (np.sqrt(mean_over(np.square(centered), chosen)) + epsilon)


@op("LpNormalization")
@widened
def lp_normalization(x: np.ndarray, *, axis: int = -1, p: Literal[1, 2] = 2) -> np.ndarray:
    norm = (l1_norm_over if p == 1 else l2_norm_over)(x, (positive_axis(axis, x.ndim),))
    return x / np.where(norm == 0, 1, norm)


@op("LRN")
@widened
def local_response_normalization(
    x: np.ndarray, *, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0, size: int
) -> np.ndarray:
    squares = np.pad(np.square(x), [(0, 0), ((size - 1) // 2, size // 2)] + [(0, 0)] * (x.ndim - 2))
    total = sum(squares[:, offset : offset + x.shape[1]] for offset in range(size))
    return x / (bias + alpha / size * total) ** beta


@op("Softmax")
@widened
def softmax(x: np.ndarray, *, axis: int = -1) -> np.ndarray:
    axis = positive_axis(axis, x.ndim)
    source = x.reshape(math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :]))
    result = np.empty(source.shape, x.dtype)
    for block in block_slices(len(source), math.prod(source.shape[1:])):
        values = np.subtract(source[block], maximum_over(source[block], (1,)), out=result[block])
        np.exp(values, out=values)
        values /= values.sum(1, keepdims=True)
    return result.reshape(x.shape)


@op("LogSoftmax")
@widened
def log_softmax(x: np.ndarray, *, axis: int = -1) -> np.ndarray:
    axes = (positive_axis(axis, x.ndim),)
    shifted = x - maximum_over(x, axes)
    # The peak's term is 1. Summed apart from it, small terms are not rounded away.
    at_peak = shifted == 0
    others = sum_over(np.exp(shifted) - at_peak, axes) + (sum_over(at_peak, axes) - 1).astype(x.dtype)
    return shifted - np.log1p(others)
