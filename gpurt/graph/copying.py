"""Copies the nodes of a graph into another. Constants get values of their own, over the same arrays."""

from collections.abc import Sequence

import onnx_ir as ir


def copy_into(target: ir.Graph, source: ir.Graph, inputs: Sequence[ir.Value]) -> tuple[list[ir.Node], list[ir.Value]]:
    """Gives the new nodes of `target`, which are yet to be inferred, and the values that stand for the outputs."""
    copies = dict(zip(source.inputs, inputs, strict=True))
    nodes = [_copy_node(target, node, copies) for node in source]
    return nodes, [_copy_value(value, copies) for value in source.outputs]


def copy_graph(source: ir.Graph, copies: dict[ir.Value, ir.Value] | None = None) -> ir.Graph:
    copies = {} if copies is None else copies
    copies |= {value: ir.Value(name=value.name, type=value.type, shape=value.shape) for value in source.inputs}
    graph = ir.Graph([copies[value] for value in source.inputs], [], nodes=[], name=source.name)
    for node in source:
        _copy_node(graph, node, copies)
    for value in source.outputs:
        copy = _copy_value(value, copies)
        copy.name, copy.type, copy.shape = value.name, value.type, value.shape
        graph.outputs.append(copy)
    return graph


def as_model(graph: ir.Graph, opset: int) -> ir.Model:
    """For a copy, which has none of its source's opsets."""
    graph.opset_imports[""] = opset
    graph.opset_imports.update({node.domain: node.version or 1 for node in graph.all_nodes() if node.domain})
    return ir.Model(graph, ir_version=11, producer_name="gpurt")


def _copy_value(value: ir.Value, copies: dict[ir.Value, ir.Value]) -> ir.Value:
    if value not in copies:
        assert value.const_value is not None
        copies[value] = ir.Value(const_value=value.const_value)
    return copies[value]


def _copy_node(target: ir.Graph, node: ir.Node, copies: dict[ir.Value, ir.Value]) -> ir.Node:
    attributes = [
        ir.AttrGraph(each.name, copy_graph(each.as_graph(), copies)) if each.type == ir.AttributeType.GRAPH else each
        for each in node.attributes.values()
    ]
    inputs = [None if value is None else _copy_value(value, copies) for value in node.inputs]
    copy = ir.Node(
        node.domain,
        node.op_type,
        inputs,
        attributes,
        num_outputs=len(node.outputs),
        version=node.version,
        name=node.name,
        metadata_props=dict(node.metadata_props),
    )
    target.append(copy)
    copies.update(zip(node.outputs, copy.outputs, strict=True))
    return copy
