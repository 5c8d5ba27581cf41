"""Ops that read or write elements chosen by the data."""

from typing import Literal

import numpy as np

from ..arguments import check_indices, on_axis, positive_axis, scalar
from ..dtypes import is_integer, widened
from ..registry import op

Reduction = Literal["none", "add", "mul", "max", "min", "mean"]
_REDUCTIONS: dict[str, np.ufunc] = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


@op("Gather")
def gather(x: np.ndarray, indices: np.ndarray, *, axis: int = 0) -> np.ndarray:
    axis = positive_axis(axis, x.ndim)
    check_indices(indices, x.shape[axis], axis)
    return np.asarray(np.take(x, indices, axis), x.dtype)


def _element_subscript(x: np.ndarray, indices: np.ndarray, axis: int) -> tuple[np.ndarray, ...]:
    """Unlike `take_along_axis`, ONNX lets the indices be shorter than the data on the other axes."""
    if indices.ndim != x.ndim:
        raise ValueError(f"the indices have shape {indices.shape}, but need the rank of the data, {x.shape}")
    axis = positive_axis(axis, x.ndim)
    check_indices(indices, x.shape[axis], axis)
    return tuple(
        indices if each == axis else on_axis(np.arange(size), each, x.ndim) for each, size in enumerate(indices.shape)
    )


def _tuple_subscript(x: np.ndarray, indices: np.ndarray, batch_dims: int) -> tuple[np.ndarray, ...]:
    if indices.ndim <= batch_dims or batch_dims + indices.shape[-1] > x.ndim:
        raise ValueError(f"indices of shape {indices.shape} do not fit data of shape {x.shape}")
    coordinates = tuple(np.moveaxis(indices, -1, 0))
    for axis, coordinate in enumerate(coordinates, batch_dims):
        check_indices(coordinate, x.shape[axis], axis)
    batches = (on_axis(np.arange(x.shape[axis]), axis, indices.ndim - 1) for axis in range(batch_dims))
    return (*batches, *coordinates)


def _scatter(x: np.ndarray, subscript: tuple[np.ndarray, ...], updates: np.ndarray, reduction: Reduction) -> np.ndarray:
    if reduction == "mean":
        return _scatter_mean(x, subscript, updates)
    result = x.copy()
    if reduction == "none":
        result[subscript] = updates
    else:
        _REDUCTIONS[reduction].at(result, subscript, updates)
    return result


def _scatter_mean(x: np.ndarray, subscript: tuple[np.ndarray, ...], updates: np.ndarray) -> np.ndarray:
    """The old value counts as one more update. Integers are summed as Python's, which cannot overflow."""
    wide = object if is_integer(x.dtype) else np.float64
    totals = _scatter(x.astype(wide), subscript, updates.astype(wide), "add")
    counts = _scatter(np.ones(x.shape, wide), subscript, np.ones(updates.shape, wide), "add")
    return (totals // counts if wide is object else totals / counts).astype(x.dtype)


@op("GatherElements")
def gather_elements(x: np.ndarray, indices: np.ndarray, *, axis: int = 0) -> np.ndarray:
    return x[_element_subscript(x, indices, axis)]


@op("GatherND")
def gather_nd(x: np.ndarray, indices: np.ndarray, *, batch_dims: int = 0) -> np.ndarray:
    return x[_tuple_subscript(x, indices, batch_dims)]


@op("ScatterElements")
@widened
def scatter_elements(
    x: np.ndarray, indices: np.ndarray, updates: np.ndarray, *, axis: int = 0, reduction: Reduction = "none"
) -> np.ndarray:
    if updates.shape != indices.shape:
        raise ValueError(f"the updates have shape {updates.shape}, but the indices have {indices.shape}")
    return _scatter(x, _element_subscript(x, indices, axis), updates, reduction)


@op("ScatterND")
@widened
def scatter_nd(x: np.ndarray, indices: np.ndarray, updates: np.ndarray, *, reduction: Reduction = "none") -> np.ndarray:
    subscript = _tuple_subscript(x, indices, 0)
    if updates.shape != (expected := indices.shape[:-1] + x.shape[indices.shape[-1] :]):
        raise ValueError(f"expected updates of shape {expected}, but found {updates.shape}")
    if not subscript:  # Empty index tuples each address the whole tensor.
        return _scatter(x[None], (np.zeros(indices.shape[:-1], np.intp),), updates, reduction)[0]
    return _scatter(x, subscript, updates, reduction)


@op("Compress")
def compress(x: np.ndarray, condition: np.ndarray, *, axis: int | None = None) -> np.ndarray:
    return np.compress(condition, x, axis)


@op("NonZero")
def nonzero(x: np.ndarray) -> np.ndarray:
    return np.argwhere(x).T.astype(np.int64, order="C")


@op("OneHot")
def one_hot(indices: np.ndarray, depth: np.ndarray, values: np.ndarray, *, axis: int = -1) -> np.ndarray:
    classes = int(scalar(depth, "depth"))
    if classes < 0 or values.shape != (2,):
        raise ValueError(f"expected a depth of 0 or more and two values, but found {classes} and shape {values.shape}")
    axis = positive_axis(axis, indices.ndim + 1)
    chosen = np.expand_dims(indices.astype(np.int64), axis)
    hot = np.where(chosen < 0, chosen + classes, chosen) == on_axis(np.arange(classes), axis, chosen.ndim)
    return np.where(hot, values[1:], values[:1])
