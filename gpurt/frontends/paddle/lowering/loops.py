"""A counted loop, for the lowerings of ops that are loops inside."""

from collections.abc import Callable, Sequence

from onnx_ir import DataType, Value

from gpurt.frontends.paddle.lowering.builder import Builder, Scalar, known_rank, open_shape, rank


def repeat(
    graph: Builder, count: Scalar, initial: Sequence[Value], step: Callable[..., Sequence[Value]]
) -> list[Value]:
    """`step(index, *state)` gives the next state, and then values to collect. Those come back stacked."""
    body = graph.loop_body(initial)
    index, condition, *state = body.inputs
    with graph.inside(body):
        results = step(index, *state)
    graph.close(body, [condition, *results])
    trips, always = graph.scalar(count, DataType.INT64), graph.constant(True)
    outputs = graph.ops("Loop", len(results), trips, always, *initial, body=body)
    for position, (output, result) in enumerate(zip(outputs, results, strict=True)):
        output.type = result.type
        output.shape = open_shape(known_rank(result) if position < len(initial) else rank(result) + 1)
    return outputs
