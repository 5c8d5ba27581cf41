"""Brings a model into the form that `gpurt.graph.edit` describes."""

import onnx_ir as ir

from gpurt.graph.edit import is_port, new_constant, redirect, replace, subgraphs, walk
from gpurt.graph.facts import Operation
from gpurt.graph.shapes.inference import OPSET


def normalize(graph: ir.Graph) -> None:
    graph.meta[OPSET] = graph.opset_imports[""]
    for node in walk(graph):
        if node.domain:
            node.version = graph.opset_imports.get(node.domain)
    _normalize(graph)


def _normalize(graph: ir.Graph) -> None:
    for index, value in enumerate(graph.outputs):
        port = ir.node("Identity", [value], name=value.name)
        port.outputs[0].type, port.outputs[0].shape = value.type, value.shape
        graph.append(port)
        graph.outputs[index] = port.outputs[0]
    for name, value in list(graph.initializers.items()):
        tensor = value.const_value
        assert tensor is not None
        del graph.initializers[name]
        if tensor.dtype != ir.DataType.STRING:
            redirect(value, new_constant(tensor.numpy(), name))
            value.const_value = None  # Whatever still knows the old value must not keep the weight.
        else:  # Only numbers can be constants.
            source = ir.node("Constant", [], {"value": tensor}, name=name)
            graph.insert_before(graph[0], source)
            redirect(value, source.outputs[0])
    for node in graph:
        for body in subgraphs(node).values():
            _normalize(body)


def remove_old_ports(graph: ir.Graph) -> None:
    """Those that a graph had when it was saved."""
    for node in walk(graph):
        if node.op_type == "Identity" and not is_port(node):
            replace(node, Operation(node).value(0))
