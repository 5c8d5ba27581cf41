"""Holds a parsed file to the limits on nodes and nesting, before its functions are expanded."""

from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter

import onnx

from gpurt.graph import limits
from gpurt.support.errors import Error

_Name = tuple[str, str, str]


def require_within_limits(model: onnx.ModelProto, label: object) -> None:
    bodies: dict[_Name | None, Sequence[onnx.NodeProto]] = {None: model.graph.node}
    bodies |= {(_domain(each.domain), each.name, each.overload): each.node for each in model.functions}
    own: dict[_Name | None, int] = {}
    calls: dict[_Name | None, list[_Name | None]] = {}
    for name, body in bodies.items():
        nodes = _with_subgraphs(body, label)
        own[name] = len(nodes)
        ops = ((_domain(node.domain), node.op_type, node.overload) for node in nodes) if model.functions else ()
        calls[name] = [op for op in ops if op in bodies]
    try:
        order = list(TopologicalSorter(calls).static_order())
    except CycleError as error:
        raise Error(
            f"{label}: expected a valid ONNX graph, found that {error.args[1][0][1]!r} calls itself. Export it again."
        ) from error
    sizes: dict[_Name | None, int] = {}
    depths: dict[_Name | None, int] = {}
    for name in order:
        sizes[name] = own[name] + sum(sizes[callee] for callee in calls[name])
        depths[name] = max((depths[callee] + 1 for callee in calls[name]), default=0)
        limits.require_at_most(limits.MOST_NODES, sizes[name], "nodes, with its functions expanded", label)
        limits.require_at_most(limits.MOST_CALL_DEPTH, depths[name], "levels of calls between functions", label)


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _with_subgraphs(level: Sequence[onnx.NodeProto], label: object) -> list[onnx.NodeProto]:
    nodes = list(level)
    depth = 0
    while graphs := [each.g for node in level for each in node.attribute if each.type == onnx.AttributeProto.GRAPH]:
        depth += 1
        limits.require_at_most(limits.MOST_NESTING, depth, "levels of nested control flow", label)
        limits.require_at_most(limits.MOST_NODES, len(nodes) + sum(len(each.node) for each in graphs), "nodes", label)
        level = [node for graph in graphs for node in graph.node]
        nodes += level
    return nodes
