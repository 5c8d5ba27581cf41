"""Searches for the best sequence."""

from onnx_ir import DataType, Value

from gpurt.frontends.paddle.lowering.builder import Builder, dtype_of
from gpurt.frontends.paddle.lowering.loops import repeat
from gpurt.frontends.paddle.lowering.registry import lowering
from gpurt.frontends.paddle.ops.shapes import flip


@lowering("gather_tree")
def gather_tree(graph: Builder, ids: Value, parents: Value) -> Value:
    """Follow each beam back from the last step. Both tables have shape [steps, batch, beams]."""

    def step_back(index: Value, beams: Value) -> list[Value]:
        step = graph.subtract(-1, index)
        return [graph.op("GatherElements", graph.op("Gather", table, step), beams, axis=1) for table in (parents, ids)]

    last = graph.op("Expand", graph.cast(graph.count_to(graph.length(ids, 2)), dtype_of(parents)), graph.shape(ids, 1))
    return flip(graph, repeat(graph, graph.length(ids, 0), [last], step_back)[1], axis=[0])


@lowering("viterbi_decode", results="Scores Path")
def viterbi_decode(
    graph: Builder, input: Value, transition: Value, length: Value, *, include_bos_eos_tag: bool = True
) -> tuple[Value, Value]:
    """The best tags of a conditional random field. A path is zero past its sequence's length."""
    lengths = graph.unsqueeze(graph.cast(length, DataType.INT64), [1])
    steps = graph.op("ReduceMax", lengths, keepdims=0)
    tags = graph.count_to(graph.length(input, 2))

    def advance(index: Value, best: Value) -> list[Value]:
        """Also gives the tag that precedes each. Outside a sequence that is the tag itself."""
        inside = graph.op("And", graph.op("Greater", index, 0), graph.op("Less", index, lengths))
        routes = graph.add(graph.unsqueeze(best, [2]), transition)
        extended = graph.add(graph.op("ReduceMax", routes, [1], keepdims=0), graph.op("Gather", input, index, axis=1))
        previous = graph.op("ArgMax", routes, axis=1, keepdims=0)
        return [graph.op("Where", inside, extended, best), graph.op("Where", inside, previous, tags)]

    first = graph.pick(input, 1, 0)
    if include_bos_eos_tag:
        first = graph.add(first, graph.pick(transition, 0, -1))
    best, history = repeat(graph, steps, [first], advance)
    if include_bos_eos_tag:
        best = graph.add(best, graph.pick(transition, 0, -2))

    def step_back(index: Value, tag: Value) -> list[Value]:
        return [graph.op("GatherElements", graph.op("Gather", history, graph.subtract(-1, index)), tag, axis=1), tag]

    backwards = repeat(graph, steps, [graph.op("ArgMax", best, axis=1)], step_back)[1]
    path = graph.transpose(graph.squeeze(flip(graph, backwards, axis=[0]), [2]), [1, 0])
    inside = graph.op("Less", graph.count_to(steps), lengths)
    return graph.op("ReduceMax", best, [1], keepdims=0), graph.op("Where", inside, path, 0)
