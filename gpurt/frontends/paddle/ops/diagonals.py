"""The diagonals of matrices."""

import numpy as np
from onnx_ir import Value

from gpurt.frontends.paddle.lowering.builder import Builder, positive_axis, rank
from gpurt.frontends.paddle.lowering.registry import lowering


@lowering("diagonal")
def diagonal(graph: Builder, input: Value, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    pair = [positive_axis(axis1, input), positive_axis(axis2, input)]
    others = [axis for axis in range(rank(input)) if axis not in pair]
    x = graph.transpose(input, others + pair)
    row, column = max(-offset, 0), max(offset, 0)
    width = graph.length(x, -1)
    count = graph.op("Min", graph.subtract(graph.length(x, -2), row), graph.subtract(width, column))
    steps = graph.count_to(count)
    places = graph.add(graph.multiply(graph.add(steps, row), width), graph.add(steps, column))
    return graph.op("Gather", graph.reshape(x, [0] * len(others) + [-1]), places, axis=-1)


@lowering("trace")
def trace(graph: Builder, input: Value, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    return graph.op("ReduceSum", diagonal(graph, input, offset=offset, axis1=axis1, axis2=axis2), [-1], keepdims=0)


@lowering("desc:diag_v2 pir:diag")
def diag(graph: Builder, x: Value, *, offset: int = 0, padding_value: float = 0.0) -> Value:
    """A matrix's diagonal, or the matrix that has a vector for its diagonal."""
    if rank(x) == 2:
        return diagonal(graph, x, offset=offset)
    by_column = graph.op("Pad", graph.reshape(x, [-1]), [max(offset, 0), max(-offset, 0)])
    columns = graph.count_to(graph.length(by_column, 0))
    on_diagonal = graph.op("Equal", graph.add(graph.unsqueeze(columns, [1]), np.int64(offset)), columns)
    return graph.op("Where", on_diagonal, by_column, padding_value)
