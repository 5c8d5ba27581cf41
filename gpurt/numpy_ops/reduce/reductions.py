"""Reductions and running totals along axes."""

import math
from collections.abc import Callable

import numpy as np

from ..arguments import along, integers, positive_axis, scalar
from ..dtypes import is_integer, widened
from ..registry import op

Axes = tuple[int, ...]
Reducer = Callable[[np.ndarray, Axes], np.ndarray]


def _reduction(name: str) -> Callable[[Reducer], Reducer]:
    """Register a function that reduces the given axes to size 1 as an op with ONNX's handling of axes."""

    def register(reducer: Reducer) -> Reducer:
        @op(name)
        @widened
        def reduce(
            x: np.ndarray, axes: np.ndarray | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
        ) -> np.ndarray:
            if axes is not None and axes.size:
                chosen = tuple({positive_axis(axis, x.ndim) for axis in integers(axes)})
            else:
                chosen = () if noop_with_empty_axes else tuple(range(x.ndim))
            result = np.asarray(reducer(x, chosen)).astype(x.dtype, copy=False)
            return result if keepdims else result.squeeze(chosen)

        return reducer

    return register


def value_range(dtype: np.dtype) -> tuple[float, float]:
    """The lowest and the highest value of a type: the identities of maximum and minimum."""
    if dtype.kind == "b":
        return False, True
    return (np.iinfo(dtype).min, np.iinfo(dtype).max) if is_integer(dtype) else (-np.inf, np.inf)


@_reduction("ReduceSum")
def sum_over(x: np.ndarray, axes: Axes) -> np.ndarray:
    return np.add.reduce(x, axes, keepdims=True)


@_reduction("ReduceMean")
def mean_over(x: np.ndarray, axes: Axes) -> np.ndarray:
    return sum_over(x, axes) / math.prod(x.shape[axis] for axis in axes)


@_reduction("ReduceProd")
def product_over(x: np.ndarray, axes: Axes) -> np.ndarray:
    return np.multiply.reduce(x, axes, keepdims=True)


@_reduction("ReduceMax")
def maximum_over(x: np.ndarray, axes: Axes) -> np.ndarray:
    return np.maximum.reduce(x, axes, keepdims=True, initial=value_range(x.dtype)[0])


@_reduction("ReduceMin")
def minimum_over(x: np.ndarray, axes: Axes) -> np.ndarray:
    return np.minimum.reduce(x, axes, keepdims=True, initial=value_range(x.dtype)[1])


@_reduction("ReduceSumSquare")
def sum_of_squares_over(x: np.ndarray, axes: Axes) -> np.ndarray:
    return sum_over(x * x, axes)


@_reduction("ReduceL1")
def l1_norm_over(x: np.ndarray, axes: Axes) -> np.ndarray:
    return sum_over(np.abs(x), axes)


@_reduction("ReduceL2")
def l2_norm_over(x: np.ndarray, axes: Axes) -> np.ndarray:
    return np.sqrt(sum_of_squares_over(x, axes))


@_reduction("ReduceLogSum")
def log_sum_over(x: np.ndarray, axes: Axes) -> np.ndarray:
    return np.log(sum_over(x, axes))


@_reduction("ReduceLogSumExp")
def log_sum_exp_over(x: np.ndarray, axes: Axes) -> np.ndarray:
    if is_integer(x.dtype):
        x = x.astype(np.float64)
    peak = maximum_over(x, axes)
    shift = np.where(np.isfinite(peak), peak, 0)
    return log_sum_over(np.exp(x - shift), axes) + shift


def _accumulate(ufunc: np.ufunc, x: np.ndarray, axis_input: np.ndarray, exclusive: int, reverse: int) -> np.ndarray:
    axis = positive_axis(scalar(axis_input, "axis"), x.ndim)
    if reverse:
        x = np.flip(x, axis)
    result = ufunc.accumulate(x, axis, dtype=x.dtype)
    if exclusive:
        result = np.roll(result, 1, axis)
        result[along(axis, slice(1))] = ufunc.identity
    return np.flip(result, axis) if reverse else result


@op("CumSum")
@widened
def cumulative_sum(x: np.ndarray, axis: np.ndarray, *, exclusive: int = 0, reverse: int = 0) -> np.ndarray:
    return _accumulate(np.add, x, axis, exclusive, reverse)


@op("CumProd")
@widened
def cumulative_product(x: np.ndarray, axis: np.ndarray, *, exclusive: int = 0, reverse: int = 0) -> np.ndarray:
    return _accumulate(np.multiply, x, axis, exclusive, reverse)
