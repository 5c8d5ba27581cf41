"""A counted loop, for the lowerings of ops that are loops inside."""

from collections.abc import Callable, Sequence

import onnx_ir as ir
from onnx_ir import DataType, Value

from gpurt.frontends.paddle.lowering.builder import Builder, Scalar, open_shape, rank


def repeat(
    graph: Builder, count: Scalar, initial: Sequence[Value], step: Callable[..., Sequence[Value]]
) -> list[Value]:
    """`step(index, *state)` gives the next state, and then values to collect. Those come back stacked."""

    def argument(kind: ir.TypeProtocol | None, axes: int | None) -> Value:
        return Value(name=graph.unique(f"{graph.prefix}/argument"), type=kind, shape=open_shape(axes))

    index, going = (argument(ir.TensorType(dtype), 0) for dtype in (DataType.INT64, DataType.BOOL))
    state = [argument(value.type, _rank(value)) for value in initial]
    body = graph.subgraph([index, going, *state])
    with graph.inside(body):
        results = step(index, *state)
    graph.close(body, [going, *results])
    trips, always = graph.scalar(count, DataType.INT64), graph.constant(True)
    outputs = graph.ops("Loop", len(results), trips, always, *initial, body=body)
    for position, (output, result) in enumerate(zip(outputs, results, strict=True)):
        output.type = result.type
        output.shape = open_shape(_rank(result) if position < len(initial) else rank(result) + 1)
    return outputs


def _rank(value: Value) -> int | None:
    return None if value.shape is None else len(value.shape)
