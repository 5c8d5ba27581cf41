"""Constants, ranges, and ops that only pass values on."""

import math
from collections.abc import Sequence

import numpy as np
from onnx_ir import DataType, Value

from gpurt.frontends.paddle.lowering.builder import (
    Builder,
    Integers,
    Scalar,
    dtype_of,
    known,
    known_integers,
    open_shape,
    saturate,
)
from gpurt.frontends.paddle.lowering.registry import lowering
from gpurt.graph.facts import SMALL


def _fill(graph: Builder, shape: Integers, value: Scalar, dtype: DataType, text: str = "") -> Value:
    if text and not isinstance(value, Value):
        # The float attribute cannot hold a large integer or a double, so the number is also spelt out.
        value = int(text) if text.lstrip("-").isdigit() else float(text)
    if isinstance(value, float) and dtype.is_integer():
        value = saturate(value, dtype)
    sizes, element = graph.integers(shape), graph.scalar(value, dtype)
    known_sizes, number = known(sizes), known(element)
    if known_sizes is not None and number is not None and math.prod(known_sizes.tolist()) <= SMALL:
        return graph.constant(np.full(known_sizes, number))
    result = graph.op("Expand", element, sizes)
    if result.shape is None and (elements := known_integers(shape)) is not None:
        result.shape = open_shape(len(elements))
    return result


@lowering(
    "desc:fill_constant pir:full pir:full_with_tensor",
    aliases={"value": "ValueTensor", "shape": "ShapeTensor ShapeTensorList"},
)
def full(graph: Builder, value: Scalar, shape: Integers = (), *, dtype: DataType, str_value: str = "") -> Value:
    return _fill(graph, shape, value, dtype, str_value)


@lowering("empty", aliases={"shape": "ShapeTensor ShapeTensorList"})
def empty(graph: Builder, shape: Integers = (), *, dtype: DataType) -> Value:
    return _fill(graph, shape, 0, dtype)


@lowering("desc:fill_any_like desc:fill_zeros_like pir:full_like pir:empty_like")
def full_like(graph: Builder, x: Value, value: Scalar = 0, *, dtype: DataType | None = None) -> Value:
    return _fill(graph, graph.shape(x), value, dtype or dtype_of(x))


@lowering("desc:fill_constant_batch_size_like pir:full_batch_size_like")
def full_with_batch_of(
    graph: Builder,
    input: Value,
    *,
    shape: Sequence[int],
    dtype: DataType,
    value: float = 0.0,
    str_value: str = "",
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
) -> Value:
    sizes: list[int | Value] = list(shape)
    sizes[output_dim_idx] = graph.length(input, input_dim_idx)
    return _fill(graph, sizes, value, dtype, str_value)


@lowering("pir:full_int_array")
def integer_array(graph: Builder, *, value: Sequence[int], dtype: DataType) -> Value:
    return graph.constant(value, dtype)


@lowering("assign_value")
def assign_value(
    graph: Builder, output: Value | None = None, *, shape: Sequence[int], dtype: DataType, values: Sequence[float] = ()
) -> Value:
    return graph.constant(np.reshape(values, shape), dtype)


@lowering("desc:range pir:arange")
def arange(graph: Builder, start: Value, end: Value, step: Value, *, dtype: DataType | None = None) -> Value:
    return graph.op("Range", *(graph.scalar(value, dtype or dtype_of(start)) for value in (start, end, step)))


@lowering("linspace")
def linspace(graph: Builder, start: Value, stop: Value, num: Value, *, dtype: DataType) -> Value:
    first, last = (graph.cast(graph.scalar(value, dtype), DataType.DOUBLE) for value in (start, stop))
    gaps = graph.op("Max", graph.subtract(graph.scalar(num, DataType.DOUBLE), 1.0), 1.0)
    offsets = graph.multiply(graph.cast(graph.count_to(num), DataType.DOUBLE), graph.subtract(last, first))
    return graph.cast(graph.add(first, graph.divide(offsets, gaps)), dtype)


@lowering("eye")
def eye(graph: Builder, num_rows: Scalar, num_columns: Scalar = -1, *, dtype: DataType) -> Value:
    rows = graph.count_to(num_rows)
    is_square = known(graph.scalar(num_columns, DataType.INT64)) == -1
    columns = rows if is_square else graph.count_to(num_columns)
    return graph.cast(graph.op("Equal", graph.unsqueeze(rows, [1]), columns), dtype)


@lowering("assign share_data pir:assign_out", any_rank=True)
def assign(graph: Builder, x: Value, output: Value | None = None) -> Value:
    return x


@lowering("pir:combine")
def combine(graph: Builder, *, elements: list[Value]) -> list[Value]:
    return elements


@lowering("pir:builtin_split")
def take_apart(graph: Builder, elements: list[Value]) -> tuple[Value, ...]:
    return tuple(elements)


@lowering("pir:builtin_slice")
def take_one(graph: Builder, elements: list[Value], *, index: int) -> Value:
    return elements[index]


@lowering("pir:unstored_parameter")
def unstored_parameter(graph: Builder) -> list[Value]:
    """It reads as an operand that was left out."""
    return []
