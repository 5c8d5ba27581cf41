"""Arithmetic, comparison and logic, element by element."""

import functools
import math

import numpy as np
from onnx_ir import DataType, Value

from gpurt.frontends.paddle.lowering.builder import Builder, Scalar, Unsupported, dtype_of, known, rank, saturate
from gpurt.frontends.paddle.lowering.registry import choose, lowering
from gpurt.frontends.paddle.lowering.scope import Site

_UNARY = {
    **{name: name.title() for name in ("abs", "ceil", "floor", "sign", "exp", "log", "sqrt", "reciprocal", "erf")},
    **{name: name.title() for name in ("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh")},
    **{name: name.title() for name in ("asinh", "acosh", "atanh", "relu", "sigmoid", "softsign")},
    "desc:isnan_v2 pir:isnan": "IsNaN",
    "desc:isinf_v2 pir:isinf": "IsInf",
}
_BINARY = {
    "desc:elementwise_add pir:add": "Add",
    "desc:elementwise_sub pir:subtract": "Sub",
    "desc:elementwise_mul pir:multiply": "Mul",
    "desc:elementwise_max pir:maximum": "Max",
    "desc:elementwise_min pir:minimum": "Min",
    "elementwise_pow": "Pow",
    "equal": "Equal",
    "less_than": "Less",
    "less_equal": "LessOrEqual",
    "greater_than": "Greater",
    "greater_equal": "GreaterOrEqual",
}


def _align(graph: Builder, x: Value, y: Value, axis: int = -1) -> tuple[Value, Value]:
    """Give two operands one type, and turn Paddle's `axis` into NumPy's broadcasting."""
    if x.dtype != y.dtype:
        # A float beats an integer, a tensor beats a scalar, and then the wider type wins.
        common = dtype_of(
            max(
                x, y, key=lambda value: (dtype_of(value).is_floating_point(), rank(value) > 0, dtype_of(value).bitwidth)
            )
        )
        x, y = graph.cast(x, common), graph.cast(y, common)
    if axis == -1 or rank(x) == rank(y):
        return x, y
    smaller = min(x, y, key=rank)
    trailing = abs(rank(x) - rank(y)) - axis
    if axis < 0 or trailing < 0:
        raise Unsupported(f"axis={axis} for operands of rank {rank(x)} and {rank(y)}")
    padded = graph.unsqueeze(smaller, range(rank(smaller), rank(smaller) + trailing))
    return (padded, y) if smaller is x else (x, padded)


def _register_unary(names: str, op_type: str) -> None:
    @lowering(names, any_rank=True)
    def unary(graph: Builder, x: Value, *, site: Site) -> Value:
        if not dtype_of(x).is_floating_point():
            declared = site.declared_result.dtype
            if op_type in ("Ceil", "Floor"):
                return graph.cast(x, declared or dtype_of(x))
            if op_type not in ("Abs", "Sign", "Relu"):
                x = graph.cast(x, DataType.FLOAT)
        return graph.op(op_type, x)


def _register_binary(names: str, op_type: str) -> None:
    @lowering(names)
    def binary(graph: Builder, x: Value, y: Value, *, axis: int = -1) -> Value:
        x, y = _align(graph, x, y, axis)
        if x.dtype != DataType.BOOL or op_type == "Equal":
            return graph.op(op_type, x, y)
        result = graph.op(op_type, graph.cast(x, DataType.INT32), graph.cast(y, DataType.INT32))
        return graph.cast(result, DataType.BOOL)


def _register_logic(name: str) -> None:
    @lowering(f"logical_{name}")
    def logical(graph: Builder, x: Value, y: Value) -> Value:
        return graph.op(name.title(), graph.cast(x, DataType.BOOL), graph.cast(y, DataType.BOOL))

    @lowering(f"bitwise_{name}")
    def bitwise(graph: Builder, x: Value, y: Value) -> Value:
        return graph.op(name.title() if x.dtype == DataType.BOOL else f"Bitwise{name.title()}", x, y)


for _names, _op_type in _UNARY.items():
    _register_unary(_names, _op_type)
for _names, _op_type in _BINARY.items():
    _register_binary(_names, _op_type)
for _name in ("and", "or", "xor"):
    _register_logic(_name)


@lowering("logical_not", any_rank=True)
def logical_not(graph: Builder, x: Value) -> Value:
    return graph.op("Not", graph.cast(x, DataType.BOOL))


@lowering("bitwise_not", any_rank=True)
def bitwise_not(graph: Builder, x: Value) -> Value:
    return graph.op("Not" if x.dtype == DataType.BOOL else "BitwiseNot", x)


@lowering("not_equal")
def not_equal(graph: Builder, x: Value, y: Value, *, axis: int = -1) -> Value:
    return graph.op("Not", graph.op("Equal", *_align(graph, x, y, axis)))


@lowering("desc:isfinite_v2 pir:isfinite", any_rank=True)
def is_finite(graph: Builder, x: Value) -> Value:
    return graph.op("Less", graph.op("Abs", x), math.inf)


@lowering("desc:elementwise_div pir:divide")
def divide(graph: Builder, x: Value, y: Value, *, axis: int = -1, site: Site) -> Value:
    x, y = _align(graph, x, y, axis)
    declared = site.declared_result.dtype
    if declared is not None and declared.is_floating_point() and not dtype_of(x).is_floating_point():
        x, y = graph.cast(x, declared), graph.cast(y, declared)
    return graph.divide(x, y)


@lowering("desc:elementwise_mod pir:remainder")
def remainder(graph: Builder, x: Value, y: Value, *, axis: int = -1) -> Value:
    x, y = _align(graph, x, y, axis)
    if not dtype_of(x).is_floating_point():
        return graph.op("Mod", x, y)
    # For floats ONNX has only C's remainder, which takes the sign of x and not of y.
    rest = graph.op("Mod", x, y, fmod=1)
    opposed = graph.op("Less", graph.multiply(rest, graph.op("Sign", y)), 0.0)
    return graph.op("Where", opposed, graph.add(rest, y), rest)


@lowering("desc:elementwise_floordiv pir:floor_divide")
def floor_divide(graph: Builder, x: Value, y: Value, *, axis: int = -1) -> Value:
    x, y = _align(graph, x, y, axis)
    if dtype_of(x).is_floating_point():
        return graph.op("Floor", graph.divide(x, y))
    return graph.divide(graph.subtract(x, graph.op("Mod", x, y)), y)


@lowering("desc:sum pir:add_n")
def add_all(graph: Builder, x: list[Value]) -> Value:
    return functools.reduce(graph.add, x)


@lowering("scale", aliases={"scale": "ScaleTensor"}, any_rank=True)
def scale(graph: Builder, x: Value, scale: Scalar = 1.0, *, bias: float = 0.0, bias_after_scale: bool = True) -> Value:
    dtype = dtype_of(x)
    if dtype == DataType.BOOL:
        x = graph.cast(x, DataType.INT32)
    factor = graph.scalar(scale, dtype_of(x))
    if bias and not bias_after_scale:
        x = graph.add(x, bias)
    if known(factor) != 1:
        x = graph.multiply(x, factor)
    return graph.cast(graph.add(x, bias) if bias and bias_after_scale else x, dtype)


@lowering("increment", aliases={"value": "step"}, any_rank=True)
def increment(graph: Builder, x: Value, *, value: float = 1.0) -> Value:
    return graph.add(x, value)


@lowering("pow", aliases={"y": "FactorTensor factor"}, any_rank=True)
def power(graph: Builder, x: Value, y: Scalar = 1.0) -> Value:
    return graph.op("Pow", x, graph.scalar(y, dtype_of(x)))


@lowering("square", any_rank=True)
def square(graph: Builder, x: Value) -> Value:
    return graph.multiply(x, x)


@lowering("rsqrt", any_rank=True)
def reciprocal_square_root(graph: Builder, x: Value) -> Value:
    return graph.op("Reciprocal", graph.op("Sqrt", x))


def round_half_away(graph: Builder, x: Value) -> Value:
    tie = graph.op("Equal", graph.subtract(x, graph.op("Floor", x)), 0.5)
    return graph.op("Where", tie, graph.add(x, graph.multiply(graph.op("Sign", x), 0.5)), graph.op("Round", x))


@lowering("round", fixed={"decimals": (0,)}, any_rank=True)
def round_to_integer(graph: Builder, x: Value, *, site: Site) -> Value:
    if not dtype_of(x).is_floating_point():
        return x
    # Ties went away from zero until Paddle 3.1.
    return round_half_away(graph, x) if site.program.version < 2 else graph.op("Round", x)


@lowering("clip", any_rank=True)
def clip(graph: Builder, x: Value, min: Scalar, max: Scalar) -> Value:
    dtype = dtype_of(x)

    def bound(given: Scalar) -> Value:
        number = known(given) if isinstance(given, Value) else np.asarray(given)
        if number is None or not dtype.is_integer():
            return graph.scalar(given, dtype)
        return graph.constant(saturate(number.item(), dtype), dtype)

    return graph.op("Clip", x, bound(min), bound(max))


@lowering("cast", aliases={"dtype": "out_dtype"}, ignored="in_dtype", any_rank=True)
def cast(graph: Builder, x: Value, *, dtype: DataType) -> Value:
    return graph.cast(x, dtype)


@lowering("where")
def where(graph: Builder, condition: Value, x: Value, y: Value) -> Value:
    x, y = _align(graph, x, y)
    if x.dtype == DataType.BOOL:
        # ONNX Runtime has no Where for booleans.
        return graph.op("Or", graph.op("And", condition, x), graph.op("And", graph.op("Not", condition), y))
    return graph.op("Where", condition, x, y)


@lowering("pir:masked_fill")
def masked_fill(graph: Builder, x: Value, mask: Value, value: Value) -> Value:
    return where(graph, graph.cast(mask, DataType.BOOL), graph.cast(value, dtype_of(x)), x)


@lowering(
    "dropout",
    aliases={"seed_tensor": "Seed", "p": "dropout_prob", "mode": "dropout_implementation"},
    ignored="seed fix_seed",
    any_rank=True,
)
def dropout(
    graph: Builder,
    x: Value,
    seed_tensor: Value | None = None,
    p: float = 0.5,
    *,
    mode: str = "downgrade_in_infer",
    is_test: bool = False,
) -> Value:
    if not is_test and p:
        raise Unsupported("dropout in training mode (call `eval()` before exporting)")
    scaled = choose("mode", mode, {"upscale_in_train": False, "downgrade_in_infer": True, "downscale_in_infer": True})
    return graph.multiply(x, 1 - p) if scaled else x
