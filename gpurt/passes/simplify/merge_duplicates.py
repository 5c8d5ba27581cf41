"""Keeps one of several nodes that compute the same thing."""

from collections.abc import Hashable

import onnx_ir as ir

from gpurt import numpy_ops
from gpurt.graph.edit import is_port, replace, subgraphs
from gpurt.graph.facts import constant, facts, requirements
from gpurt.graph.shapes.inference import infer_node


def merge_duplicates(graph: ir.Graph) -> None:
    seen: dict[Hashable, ir.Node] = {}
    for node in graph:
        infer_node(node)  # Merged inputs bring their symbols with them.
        if bodies := subgraphs(node):
            for body in bodies.values():
                merge_duplicates(body)
        elif not is_port(node) and not numpy_ops.is_random(node):
            first = seen.setdefault(_identity(node), node)
            if first is not node:
                replace(node, *first.outputs)


def _identity(node: ir.Node) -> Hashable:
    if len(node.outputs) == 1 and facts(node.outputs[0]).content is not None and not requirements(node):
        return input_identity(node.outputs[0])  # So that no tensor is made only to be measured again.
    attributes = sorted(ir.serde.serialize_attribute(each).SerializeToString() for each in node.attributes.values())
    used = tuple(bool(value.uses()) for value in node.outputs)
    return node.domain, node.op_type, used, tuple(attributes), tuple(map(input_identity, node.inputs))


def input_identity(value: ir.Value | None) -> Hashable:
    if value is not None and facts(value).is_small and (array := constant(value)) is not None:
        return array.dtype, array.shape, array.tobytes()
    if value is not None and (known := facts(value)).content is not None:  # Such as the lengths of two layers' keys.
        return known.dtype, known.content.shape, tuple(known.content.flat)
    return value
