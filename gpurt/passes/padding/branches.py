"""Runs both branches of a light If whose condition is on the device, and picks between their results there."""

from collections.abc import Callable

import onnx_ir as ir

from gpurt.graph.copying import copy_graph
from gpurt.graph.counts import STANDS_FOR
from gpurt.graph.dims import Dim, maximum, product, select
from gpurt.graph.edit import captured, remove, subgraphs, walk
from gpurt.graph.facts import BOOL, Facts, Operation, facts
from gpurt.graph.shapes.inference import declare
from gpurt.passes.padding.padder import NeedsTheHostError, Padder, shape_of

_MOST_NODES = 128
_HEAVY = ("Conv", "ConvInteger", "ConvTranspose", "MatMul", "MatMulInteger")


def copy_sharing_constants(graph: ir.Graph) -> ir.Graph:
    """It reads the same outer values too. Each of its nodes knows the one that it stands for."""
    constants = (value for node in walk(graph) for value in node.inputs if value and value.const_value is not None)
    copy = copy_graph(graph, {value: value for value in (*constants, *captured(graph))})
    for node, original in zip(walk(copy), walk(graph), strict=True):
        node.meta[STANDS_FOR] = original.meta.get(STANDS_FOR, original)
    return copy


def run_both(padder: Padder, operation: Operation, visit: Callable[[ir.Node], None]) -> list[ir.Value]:
    node, outer = operation.node, padder.taken
    nodes = [inner for body in subgraphs(node).values() for inner in walk(body)]
    if len(nodes) > _MOST_NODES or any(inner.op_type in _HEAVY for inner in nodes):
        raise NeedsTheHostError("running both of its branches would cost more than the wait")
    holds = _condition(padder, operation.value(0))
    choices = []
    try:
        for name, taken in (("then_branch", holds), ("else_branch", 1 - holds)):
            padder.taken = outer * taken
            choices.append(_inline(subgraphs(node)[name], node, visit))
    finally:
        padder.node, padder.taken = node, outer
    return [_pick(padder, holds, *values) for values in zip(node.outputs, *choices, strict=True)]


def _condition(padder: Padder, value: ir.Value) -> Dim:
    if product(shape_of(value)) != 1:
        raise NeedsTheHostError("its condition may not be one element")
    if (content := facts(value).content) is not None:
        return content.item()
    return padder.new_count(padder.op("Cast", padder.reshape(value, ()), to=int(ir.DataType.INT64)), 1)


def _inline(branch: ir.Graph, before: ir.Node, visit: Callable[[ir.Node], None]) -> list[ir.Value]:
    copy = copy_sharing_constants(branch)
    nodes, ports = list(copy), [value.producer() for value in copy.outputs]
    copy.outputs.clear()
    copy.remove(nodes)
    assert before.graph is not None
    before.graph.insert_before(before, nodes)
    for node in nodes:
        if node not in ports:
            visit(node)
    results = [Operation(port).value(0) for port in filter(None, ports)]
    for port in filter(None, ports):
        remove(port)
    return results


def _pick(padder: Padder, holds: Dim, result: ir.Value, if_true: ir.Value, if_false: ir.Value) -> ir.Value:
    first, second = shape_of(if_true), shape_of(if_false)
    if len(first) != len(second):
        raise NeedsTheHostError("its branches give different ranks")
    shape = [
        a if a == b else padder.new_count(padder.sizes(select(holds, a, b)), maximum(*padder.bounds((a, b))))
        for a, b in zip(first, second, strict=True)
    ]
    declare(result, Facts(facts(if_true).dtype, tuple(shape)))
    filled = [value for value in (if_true, if_false) if 0 not in shape_of(value)] or [if_true]
    choices = [padder.fit(padder.twin(value), shape) for value in filled]
    return choices[0] if len(choices) == 1 else padder.op("Where", padder.sizes(holds, BOOL), *choices)
