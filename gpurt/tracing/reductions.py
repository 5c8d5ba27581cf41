"""NumPy's reductions, with NumPy's own choice of types."""

import math
from functools import partial
from typing import Any

import numpy as np

from gpurt.graph.facts import BOOL, FLOAT16, FLOAT32
from gpurt.tracing.array import Traced, as_python, axes_of, axis_of, cast, emit, implements
from gpurt.tracing.ufuncs import as_numbers


def _reduce(op_type: str, x: Traced, axis: Any, keepdims: bool) -> Traced:
    axes = list(range(x.ndim)) if axis is None else axes_of(axis, x.ndim)
    return emit(op_type, x, np.array(axes, np.int64), keepdims=int(keepdims)) if axes else x.copy()


def _sum_type(x: Traced, dtype: Any) -> np.dtype:
    return np.zeros(1, x.dtype).sum(dtype=dtype).dtype


def _mean_type(x: Traced, dtype: Any) -> np.dtype:
    return np.dtype(dtype or (np.float64 if x.dtype.kind in "biu" else x.dtype))


@implements(np.sum)
def sum_(a: Traced, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Traced:
    return _reduce("ReduceSum", cast(a, _sum_type(a, dtype)), axis, keepdims)


@implements(np.prod)
def prod(a: Traced, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Traced:
    return _reduce("ReduceProd", cast(a, _sum_type(a, dtype)), axis, keepdims)


@implements(np.mean)
def mean(a: Traced, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Traced:
    return _reduce("ReduceMean", cast(a, _mean_type(a, dtype)), axis, keepdims)


@implements(np.var)
def var(a: Traced, axis: Any = None, dtype: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Traced:
    result_type = _mean_type(a, dtype)
    x = cast(a, FLOAT32 if result_type == FLOAT16 else result_type)
    squares = np.square(x - mean(x, axis, keepdims=True))
    count = math.prod(x.shape[each] for each in (range(x.ndim) if axis is None else axes_of(axis, x.ndim)))
    freedom = count - as_python(ddof)
    divisor = np.maximum(freedom, 0) if isinstance(freedom, Traced) else max(freedom, 0)
    return cast(sum_(squares, axis, keepdims=keepdims) / divisor, result_type)


@implements(np.std)
def std(a: Traced, axis: Any = None, dtype: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Traced:
    return emit("Sqrt", var(a, axis, dtype, ddof=ddof, keepdims=keepdims))


@implements(np.max, np.amax)
def max_(a: Traced, axis: Any = None, *, keepdims: bool = False) -> Traced:
    return cast(_reduce("ReduceMax", as_numbers(a), axis, keepdims), a.dtype)


@implements(np.min, np.amin)
def min_(a: Traced, axis: Any = None, *, keepdims: bool = False) -> Traced:
    return cast(_reduce("ReduceMin", as_numbers(a), axis, keepdims), a.dtype)


@implements(np.any)
def any_(a: Traced, axis: Any = None, *, keepdims: bool = False) -> Traced:
    return max_(cast(a, BOOL), axis, keepdims=keepdims)


@implements(np.all)
def all_(a: Traced, axis: Any = None, *, keepdims: bool = False) -> Traced:
    return min_(cast(a, BOOL), axis, keepdims=keepdims)


def _arg_reduce(op_type: str, a: Traced, axis: int | None = None, *, keepdims: bool = False) -> Traced:
    if axis is not None:
        return emit(op_type, as_numbers(a), axis=axis_of(axis, a.ndim), keepdims=int(keepdims))
    found = _arg_reduce(op_type, a.flatten(), 0)
    return found.reshape([1] * a.ndim) if keepdims else found


implements(np.argmax)(partial(_arg_reduce, "ArgMax"))
implements(np.argmin)(partial(_arg_reduce, "ArgMin"))


@implements(np.cumsum)
def cumsum(a: Traced, axis: int | None = None, dtype: Any = None) -> Traced:
    x = cast(a.flatten() if axis is None else a, _sum_type(a, dtype))
    return emit("CumSum", x, np.array(axis_of(axis or 0, x.ndim)))
