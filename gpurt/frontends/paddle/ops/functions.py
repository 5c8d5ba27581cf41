"""Functions of each element that ONNX has no op for."""

import math

from onnx_ir import DataType, Value

from gpurt.frontends.paddle.lowering.builder import Builder, Scalar, dtype_of
from gpurt.frontends.paddle.lowering.registry import lowering
from gpurt.frontends.paddle.lowering.scope import Site


@lowering("log2", any_rank=True)
def log2(graph: Builder, x: Value) -> Value:
    return graph.divide(graph.op("Log", x), math.log(2))


@lowering("log10", any_rank=True)
def log10(graph: Builder, x: Value) -> Value:
    return graph.divide(graph.op("Log", x), math.log(10))


@lowering("log1p", any_rank=True)
def log1p(graph: Builder, x: Value) -> Value:
    # Scaling by x over what the sum really kept of it restores the digits that 1 + x loses.
    total = graph.add(x, 1.0)
    kept = graph.subtract(total, 1.0)
    correction = graph.op("Where", graph.op("Equal", x, kept), 1.0, graph.divide(x, kept))
    return graph.op("Where", graph.op("Equal", kept, 0.0), x, graph.multiply(graph.op("Log", total), correction))


@lowering("expm1", any_rank=True)
def expm1(graph: Builder, x: Value) -> Value:
    # This identity subtracts nothing, so it keeps its digits near zero.
    return graph.multiply(graph.op("Tanh", graph.multiply(x, 0.5)), graph.add(graph.op("Exp", x), 1.0))


@lowering("trunc", any_rank=True)
def truncate(graph: Builder, x: Value) -> Value:
    if not dtype_of(x).is_floating_point():
        return x
    return graph.op("Where", graph.op("Less", x, 0.0), graph.op("Ceil", x), graph.op("Floor", x))


@lowering("logit", any_rank=True)
def logit(graph: Builder, x: Value, *, eps: float = 1e-6) -> Value:
    x = graph.op("Clip", x, eps, 1 - eps) if eps else x
    return graph.op("Log", graph.divide(x, graph.subtract(1.0, x)))


@lowering("atan2", aliases={"rise": "X1", "run": "X2"})
def atan2(graph: Builder, rise: Value, run: Value) -> Value:
    slope = graph.op("Where", graph.op("Equal", rise, 0.0), 0.0, graph.divide(rise, graph.op("Abs", run)))
    angle = graph.op("Atan", slope)
    half_turn = graph.op("Where", graph.op("Less", rise, 0.0), -math.pi, graph.constant(math.pi, dtype_of(rise)))
    return graph.op("Where", graph.op("Less", run, 0.0), graph.subtract(half_turn, angle), angle)


@lowering("lerp")
def lerp(graph: Builder, x: Value, y: Value, weight: Value) -> Value:
    return graph.add(x, graph.multiply(weight, graph.subtract(y, x)))


@lowering("desc:elementwise_fmax pir:fmax desc:elementwise_fmin pir:fmin", fixed={"axis": (-1,)})
def extremum_ignoring_nan(graph: Builder, x: Value, y: Value, *, site: Site) -> Value:
    comparison = "Greater" if site.operation.type.endswith("fmax") else "Less"
    y_is_nan = graph.op("Not", graph.op("Equal", y, y))
    return graph.op("Where", graph.op("Or", graph.op(comparison, x, y), y_is_nan), x, y)


@lowering("desc:elementwise_heaviside pir:heaviside", fixed={"axis": (-1,)})
def heaviside(graph: Builder, x: Value, y: Value) -> Value:
    return graph.op("Where", graph.op("Equal", x, 0), y, graph.cast(graph.op("Greater", x, 0), dtype_of(x)))


@lowering("isclose", aliases={"x": "Input", "y": "Other"})
def is_close(graph: Builder, x: Value, y: Value, rtol: Scalar, atol: Scalar, *, equal_nan: bool = False) -> Value:
    """A ProgramDesc spells the tolerances as text, which NumPy reads."""
    x, y = graph.cast(x, DataType.DOUBLE), graph.cast(y, DataType.DOUBLE)
    relative, absolute = graph.scalar(rtol, DataType.DOUBLE), graph.scalar(atol, DataType.DOUBLE)
    limit = graph.add(graph.multiply(graph.op("Abs", y), relative), absolute)
    near = graph.op("LessOrEqual", graph.op("Abs", graph.subtract(x, y)), limit)
    close = graph.op("Or", near, graph.op("Equal", x, y))
    return graph.op("Or", close, graph.op("And", graph.op("IsNaN", x), graph.op("IsNaN", y))) if equal_nan else close
