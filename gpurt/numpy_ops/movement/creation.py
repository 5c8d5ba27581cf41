"""Ops that make a tensor from attributes or a few numbers."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from ..arguments import integers, scalar
from ..dtypes import is_integer, numpy_dtype, widened
from ..registry import op


@op("Constant")
def constant(
    *,
    value: np.ndarray | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
    value_string: str | None = None,
    value_strings: Sequence[str] | None = None,
) -> np.ndarray:
    forms = [
        (value, None),
        (value_float, np.float32),
        (value_floats, np.float32),
        (value_int, np.int64),
        (value_ints, np.int64),
        (value_string, np.object_),
        (value_strings, np.object_),
    ]
    given = [np.asarray(content, dtype) for content, dtype in forms if content is not None]
    if len(given) != 1:
        raise ValueError(f"a constant needs one value attribute, but has {len(given)}")
    return given[0]


@op("ConstantOfShape")
def constant_of_shape(shape: np.ndarray, *, value: np.ndarray | None = None) -> np.ndarray:
    return np.full(integers(shape), np.float32(0) if value is None else value.reshape(()))


@op("EyeLike")
def eye_like(x: np.ndarray, *, dtype: int | None = None, k: int = 0) -> np.ndarray:
    rows, columns = x.shape
    return np.eye(rows, columns, k, x.dtype if dtype is None else numpy_dtype(dtype))


@op("Range")
@widened
def range_(start: np.ndarray, limit: np.ndarray, delta: np.ndarray, *, stash_type: Literal[1] = 1) -> np.ndarray:
    first, last, step = scalar(start, "start"), scalar(limit, "limit"), scalar(delta, "delta")
    if step == 0 or not math.isfinite((last - first) / step):
        raise ValueError(f"the range from {first} to {last} in steps of {step} has no end")
    if is_integer(start.dtype):
        return np.arange(first, last, step, dtype=start.dtype)
    # The count is taken in the inputs' own precision, as the specification's formula does.
    count = math.ceil(((limit - start) / delta).item())
    return (first + np.arange(max(count, 0)) * step).astype(start.dtype)
