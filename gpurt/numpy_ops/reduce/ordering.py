"""Ops that rank elements."""

from collections.abc import Callable

import numpy as np

from ..arguments import along, positive_axis, scalar
from ..dtypes import widened
from ..registry import op


def _position(find: Callable[..., np.ndarray], x: np.ndarray, axis: int, keepdims: int, last: int) -> np.ndarray:
    axis = positive_axis(axis, x.ndim)
    found = find(np.flip(x, axis) if last else x, axis, keepdims=bool(keepdims))
    return np.asarray(x.shape[axis] - 1 - found if last else found, np.int64)


@op("ArgMax")
@widened
def argmax(x: np.ndarray, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> np.ndarray:
    return _position(np.argmax, x, axis, keepdims, select_last_index)


@op("ArgMin")
@widened
def argmin(x: np.ndarray, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> np.ndarray:
    return _position(np.argmin, x, axis, keepdims, select_last_index)


@op("Hardmax")
def hardmax(x: np.ndarray, *, axis: int = -1) -> np.ndarray:
    result = np.zeros_like(x)
    if x.size:
        np.put_along_axis(result, argmax(x, axis=axis), 1, axis)
    return result


@op("TopK")
@widened
def top_k(
    x: np.ndarray, k: np.ndarray, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[np.ndarray, np.ndarray]:
    """Of equal elements the first wins. The result is always sorted, which `sorted=0` allows."""
    axis, count = positive_axis(axis, x.ndim), scalar(k, "k")
    if not 0 <= count <= x.shape[axis]:
        raise ValueError(f"k is {count}, but axis {axis} has size {x.shape[axis]}")
    # Inverting the bits reverses the order of integers without overflow.
    keys = x if not largest else -x if x.dtype.kind == "f" else ~x
    indices = np.argsort(keys, axis, kind="stable")[along(axis, slice(count))].astype(np.int64)
    return np.take_along_axis(x, indices, axis), indices


@op("Unique")
@widened
def unique(x: np.ndarray, *, axis: int | None = None, sorted: int = 1) -> tuple[np.ndarray, ...]:
    values, first, inverse, counts = np.unique(x, True, True, True, axis)
    inverse = inverse.reshape(-1)
    if not sorted:
        order = np.argsort(first)
        values, first, counts = np.take(values, order, axis), first[order], counts[order]
        inverse = np.argsort(order)[inverse]
    return values, first.astype(np.int64), inverse.astype(np.int64), counts.astype(np.int64)
