"""NumPy's other common functions: choosing, making and multiplying."""

from typing import Any

import numpy as np

from gpurt.graph.facts import BOOL, INT64
from gpurt.tracing.array import Traced, as_python, axis_of, cast, emit, implements, lift, trace_of
from gpurt.tracing.shapes import broadcast_to
from gpurt.tracing.trace import refusal
from gpurt.tracing.ufuncs import promoted


@implements(np.where)
def where(condition: Any, x: Any, y: Any) -> Traced:
    trace = trace_of(condition, x, y)
    assert trace is not None
    chooser = lift(trace, condition, BOOL)
    # Booleans promote to anything, so the condition only lends its trace.
    return emit("Where", chooser, *promoted([chooser.copy(), x, y])[1:])


@implements(np.clip)
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = a_min if min is None else min, a_max if max is None else max
    trace = trace_of(a, low, high)
    assert trace is not None
    x: Any = lift(trace, a).copy()
    bounds = {ufunc: _within(x.dtype, ufunc, bound) for ufunc, bound in ((np.maximum, low), (np.minimum, high))}
    given = {ufunc: bound for ufunc, bound in bounds.items() if bound is not None}
    x, *limits = promoted([x, *given.values()])
    for ufunc, limit in zip(given, limits, strict=True):
        x = ufunc(x, limit)
    return x


def _within(dtype: np.dtype, clipping: np.ufunc, bound: Any) -> Any:
    """A Python integer or a size past the end of an integer type clips nothing, and nor does that end."""
    is_size = isinstance(bound, Traced) and bound.is_weak and bound.dtype.kind == "i"
    if dtype.kind not in "iu" or not (is_size or type(bound) is int):
        return bound
    limits = np.iinfo(dtype)
    if clipping is np.maximum:
        return np.maximum(bound, limits.min) if is_size else max(bound, limits.min)
    return np.minimum(bound, min(limits.max, np.iinfo(INT64).max)) if is_size else min(bound, limits.max)


@implements(np.round, np.around)
def round_(a: Traced, decimals: int = 0) -> Any:
    decimals = as_python(decimals)
    if a.dtype.kind in "biu" and decimals < 0:
        raise refusal("rounding integers to tens cannot be traced", "Convert them to floats first")
    if a.dtype.kind in "iu":
        return a.copy()
    return np.rint(a * 10**decimals) / 10**decimals if decimals >= 0 else np.rint(a / 10**-decimals) * 10**-decimals


@implements(np.nan_to_num)
def nan_to_num(x: Traced, *, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None) -> Traced:
    if x.dtype.kind in "biu":
        return x.copy()
    largest = float(np.finfo(x.dtype).max)
    ends = where(
        x > 0, lift(x.trace, largest if posinf is None else posinf, x.dtype), -largest if neginf is None else neginf
    )
    return where(emit("IsNaN", x), nan, where(emit("IsInf", x), ends, x))


@implements(np.full_like)
def full_like(a: Traced, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Traced:
    fill = lift(a.trace, fill_value, np.dtype(dtype or a.dtype)).copy()
    return broadcast_to(fill, a.shape if shape is None else shape).copy()


implements(np.zeros_like)(lambda a, dtype=None, *, shape=None: full_like(a, 0, dtype, shape=shape))
implements(np.ones_like)(lambda a, dtype=None, *, shape=None: full_like(a, 1, dtype, shape=shape))


@implements(np.diff)
def diff(a: Traced, n: int = 1, axis: int = -1) -> Traced:
    before = (slice(None),) * axis_of(axis, a.ndim)
    x = a.copy()
    for _ in range(n):
        later, earlier = x[(*before, slice(1, None))], x[(*before, slice(None, -1))]
        x = later != earlier if x.dtype == BOOL else later - earlier
    return x


@implements(np.triu)
def triu(m: Traced, k: int = 0) -> Traced:
    return emit("Trilu", m, lift(m.trace, k, INT64), upper=1)


@implements(np.tril)
def tril(m: Traced, k: int = 0) -> Traced:
    return emit("Trilu", m, lift(m.trace, k, INT64), upper=0)


@implements(np.dot)
def dot(a: Any, b: Any) -> Any:
    if np.ndim(b) > 2 and np.ndim(a) > 1:
        raise refusal("np.dot with a stack of matrices on the right cannot be traced", "Use @ or np.einsum")
    return np.multiply(a, b) if np.ndim(a) == 0 or np.ndim(b) == 0 else np.matmul(a, b)


@implements(np.einsum)
def einsum(subscripts: str, *operands: Any, optimize: Any = False) -> Traced:
    if not isinstance(subscripts, str):
        raise refusal("np.einsum can be traced only with its subscripts as a string", "Write them so")
    return emit("Einsum", *promoted(operands), equation=subscripts.replace(" ", ""))


@implements(np.linalg.norm)
def norm(x: Traced, *, axis: Any = None, keepdims: bool = False) -> Any:
    x = cast(x, np.dtype(np.float64)) if x.dtype.kind in "biu" else x
    return np.sqrt((x * x).sum(axis, keepdims=keepdims))
