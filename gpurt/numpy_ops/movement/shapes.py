"""Ops that read a shape, or give the same elements another one."""

import math
from typing import Any

import numpy as np

from ..arguments import integers, positive_axes
from ..registry import op


@op("Identity")
def identity(x: Any) -> Any:
    return x


@op("Shape")
def shape_of(x: np.ndarray, *, start: int = 0, end: int | None = None) -> np.ndarray:
    return np.array(x.shape[start:end], np.int64)


@op("Size")
def size_of(x: np.ndarray) -> np.ndarray:
    return np.array(math.prod(x.shape), np.int64)


@op("Reshape")
def reshape(x: np.ndarray, shape: np.ndarray, *, allowzero: int = 0) -> np.ndarray:
    sizes = integers(shape)
    if min(sizes, default=0) < -1 or (not allowzero and 0 in sizes[x.ndim :]):
        raise ValueError(f"cannot reshape {x.shape} to {tuple(sizes)}")
    if not allowzero:
        sizes = [size or x.shape[axis] for axis, size in enumerate(sizes)]
    return x.reshape(sizes)


@op("Flatten")
def flatten(x: np.ndarray, *, axis: int = 1) -> np.ndarray:
    if not -x.ndim <= axis <= x.ndim:
        raise ValueError(f"axis {axis} is out of range for rank {x.ndim}")
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@op("Squeeze")
def squeeze(x: np.ndarray, axes: np.ndarray | None = None) -> np.ndarray:
    return x.squeeze() if axes is None else x.squeeze(positive_axes(integers(axes), x.ndim))


@op("Unsqueeze")
def unsqueeze(x: np.ndarray, axes: np.ndarray) -> np.ndarray:
    return np.expand_dims(x, positive_axes(integers(axes), x.ndim + axes.size))
