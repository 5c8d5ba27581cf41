"""NumPy's ufuncs, with NumPy's own choice of types."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from gpurt.graph.facts import BOOL, INT64, constant
from gpurt.tracing.array import UFUNCS, Traced, cast, emit, lift, trace_of
from gpurt.tracing.trace import Trace, refusal

_UINT8 = np.dtype(np.uint8)
_UINT64 = np.dtype(np.uint64)
_LARGEST_UNROLLED_POWER = 8
_COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)


def _is_weak(item: Any) -> bool:
    return item.is_weak if isinstance(item, Traced) else type(item) in (bool, int, float)


def promoted(items: Sequence[Any]) -> list[Traced]:
    """In their common type."""
    trace = trace_of(*items)
    assert trace is not None
    lifted = [each if _is_weak(each) and not isinstance(each, Traced) else lift(trace, each) for each in items]
    kinds = [
        (each.dtype.type(0).item() if each.is_weak else each.dtype) if isinstance(each, Traced) else each
        for each in lifted
    ]
    return [lift(trace, each, np.result_type(*kinds)) for each in lifted]


def _apply(ufunc: np.ufunc, build: Callable[..., Traced], *inputs: Any) -> Traced:
    trace = trace_of(*inputs)
    if trace is None:  # Only `out` was traced.
        raise refusal("`out` cannot be traced here", "Assign the result instead")
    operands = [each if type(each) in (int, float) else lift(trace, each) for each in inputs]
    weak = {"i": int, "f": float}
    kinds = [
        (weak.get(each.dtype.kind, each.dtype) if each.is_weak else each.dtype)
        if isinstance(each, Traced)
        else type(each)
        for each in operands
    ]
    try:
        *wanted, result_type = ufunc.resolve_dtypes((*kinds, None))
    except TypeError as error:
        raise refusal(f"np.{ufunc.__name__} does not take these types: {error}", "Convert them with astype") from None
    if all(map(_is_weak, inputs)):  # NumPy would compare two Python numbers as objects.
        wanted = [INT64 if dtype.kind == "O" else dtype for dtype in wanted]
    if ufunc in _COMPARISONS and all(dtype.kind in "iu" for dtype in wanted):
        result = _compare_integers(ufunc, build, trace, operands, wanted[0])
    elif len(set(wanted)) > 1:
        raise refusal(f"np.{ufunc.__name__} of {' and '.join(map(str, wanted))} cannot be traced", "Use one type")
    else:
        result = cast(build(*(lift(trace, each, wanted[0]) for each in operands)), result_type)
    return Traced(trace, result.value, is_weak=all(map(_is_weak, inputs)))


def _compare_integers(
    ufunc: np.ufunc, build: Callable[..., Traced], trace: Trace, operands: Sequence[Any], dtype: np.dtype
) -> Traced:
    """NumPy compares integers by value, even where the type of one cannot hold the other."""
    limits, traced = np.iinfo(dtype), [each for each in operands if isinstance(each, Traced)]
    if any(type(each) is int and not limits.min <= each <= limits.max for each in operands):
        # Every element lies on the same side of such a number as 0 does.
        signs = [(1 if each > 0 else -1) if type(each) is int else 0 for each in operands]
        return emit("Expand", np.array(ufunc(*signs)), emit("Shape", traced[0]))
    common = np.result_type(dtype, *(each.dtype for each in traced))  # A size counts as the int64 that it is.
    if common.kind in "iu":
        return build(*(lift(trace, each, common) for each in operands))
    # No integer type holds both a uint64 and a negative number.
    signs = [-1 if each.dtype.kind == "i" else 0 for each in traced]
    unsigned = build(*(cast(each, _UINT64) for each in traced))
    return emit("Where", traced[signs.index(-1)] < 0, np.array(ufunc(*signs)), unsigned)


def as_numbers(x: Traced) -> Traced:
    """Booleans become 0 and 1, for the ops that take only numbers. The caller converts the result back."""
    return cast(x, _UINT8) if x.dtype == BOOL else x


def _numeric(op_type: str) -> Callable[..., Traced]:
    return lambda *xs: emit(op_type, *map(as_numbers, xs))


def _logical(op_type: str) -> Callable[..., Traced]:
    return lambda *xs: emit(op_type, *(cast(x, BOOL) for x in xs))


def _bitwise(op_type: str) -> Callable[..., Traced]:
    return lambda *xs: emit(op_type if xs[0].dtype == BOOL else f"Bitwise{op_type}", *xs)


def _for_floats(build: Callable[[Traced], Any], otherwise: Callable[[Traced], Any] = lambda x: x) -> Callable[..., Any]:
    return lambda x: otherwise(x) if x.dtype.kind in "biu" else build(x)


def _never(x: Traced) -> Traced:
    return emit("Expand", np.array(False), emit("Shape", x))


def _safe_divisor(b: Traced) -> Traced:
    """Dividing an integer by 0 gives 0 in NumPy."""
    return emit("Where", b == 0, np.array(1, b.dtype), b)


def _fmod(a: Traced, b: Traced) -> Traced:
    return emit("Mod", a, _safe_divisor(b) if a.dtype.kind in "iu" else b, fmod=1)


def _rounds_the_wrong_way(rest: Traced, b: Traced) -> Any:
    return (rest != 0) & ((rest < 0) != (b < 0))


def _remainder(a: Traced, b: Traced) -> Traced:
    rest = _fmod(a, b)
    return emit("Where", _rounds_the_wrong_way(rest, b), rest + b, rest)


def _floor_divide(a: Traced, b: Traced) -> Traced:
    rest = _fmod(a, b)
    step_down = cast(_rounds_the_wrong_way(rest, b), a.dtype)
    if a.dtype.kind in "iu":
        return emit("Where", b == 0, np.array(0, a.dtype), emit("Div", a, _safe_divisor(b)) - step_down)
    return emit("Where", b == 0, a / b, emit("Round", (a - rest) / b - step_down))


def _power(base: Traced, exponent: Traced) -> Traced:
    if base.dtype.kind not in "iu":
        return emit("Pow", base, exponent)
    known = constant(exponent.value)
    if known is None or known.ndim or not 0 <= known <= _LARGEST_UNROLLED_POWER:
        raise refusal("this power of integers cannot be traced", "Use a constant exponent from 0 to 8, or floats")
    return math.prod([base] * int(known), start=base * 0 + 1)


_SAME_NAME = "Exp Log Sqrt Sign Sin Cos Tan Sinh Cosh Tanh Asin Acos Atan Asinh Acosh Atanh"
_RENAMED = {
    np.rint: "Round",
    np.fabs: "Abs",
    np.subtract: "Sub",
    np.true_divide: "Div",
    np.negative: "Neg",
    np.positive: "Identity",
}
_NUMERIC = {
    np.add: "Add",
    np.multiply: "Mul",
    np.maximum: "Max",
    np.minimum: "Min",
    np.absolute: "Abs",
    np.equal: "Equal",
    np.less: "Less",
    np.less_equal: "LessOrEqual",
    np.greater: "Greater",
    np.greater_equal: "GreaterOrEqual",
}
_BUILDS: dict[Any, Callable[..., Any]] = {
    **{getattr(np, op_type.lower()): partial(emit, op_type) for op_type in _SAME_NAME.split()},
    **{ufunc: partial(emit, op_type) for ufunc, op_type in _RENAMED.items()},
    **{ufunc: _numeric(op_type) for ufunc, op_type in _NUMERIC.items()},
    **{getattr(np, f"logical_{name.lower()}"): _logical(name) for name in ("And", "Or", "Xor", "Not")},
    **{getattr(np, f"bitwise_{name.lower()}"): _bitwise(name) for name in ("And", "Or", "Xor", "Not")},
    np.not_equal: lambda a, b: ~(a == b),
    np.floor: _for_floats(partial(emit, "Floor")),
    np.ceil: _for_floats(partial(emit, "Ceil")),
    np.trunc: _for_floats(lambda x: emit("Where", x < 0, emit("Ceil", x), emit("Floor", x))),
    np.isnan: _for_floats(partial(emit, "IsNaN"), _never),
    np.isinf: _for_floats(partial(emit, "IsInf"), _never),
    np.isfinite: _for_floats(lambda x: abs(x) < math.inf, lambda x: ~_never(x)),
    np.square: lambda x: x * x,
    np.exp2: lambda x: 2**x,
    np.log2: lambda x: np.log(x) / math.log(2),
    np.log10: lambda x: np.log(x) / math.log(10),
    # Dividing by what the sum really added cancels its rounding, so small arguments stay accurate.
    np.log1p: lambda x: np.where((1 + x == 1) | np.isinf(x) & (x > 0), x, np.log(1 + x) * (x / ((1 + x) - 1))),
    np.expm1: lambda x: np.where(abs(x) < 1, np.tanh(x / 2) * (np.exp(x) + 1), np.exp(x) - 1),
    np.fmod: _fmod,
    np.remainder: _remainder,
    np.floor_divide: _floor_divide,
    np.power: _power,
    np.reciprocal: _for_floats(partial(emit, "Reciprocal"), lambda x: x * (abs(x) == 1)),
    np.matmul: lambda a, b: emit("MatMul", *(cast(x, np.dtype(np.int64)) if x.dtype == BOOL else x for x in (a, b))),
}
UFUNCS.update({ufunc: partial(_apply, ufunc, build) for ufunc, build in _BUILDS.items()})
