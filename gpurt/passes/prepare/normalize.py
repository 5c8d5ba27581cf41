"""Brings a model into the form that `gpurt.graph.edit` describes."""

import onnx_ir as ir

from gpurt.graph.edit import new_constant, redirect, subgraphs, walk
from gpurt.graph.shapes.inference import OPSET
from gpurt.passes.prepare.check_form import check_form

_CHANNEL_AXIS = 1


def normalize(model: ir.Model) -> ir.Graph:
    check_form(model)
    graph = model.graph
    graph.meta[OPSET] = model.opset_imports[""]
    for node in walk(graph):
        if node.domain:
            node.version = model.opset_imports.get(node.domain)
    _normalize(graph)
    open_declared_sizes(model)
    return graph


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
        else:  # Only numbers can be constants.
            source = ir.node("Constant", [], {"value": tensor}, name=name)
            graph.insert_before(graph[0], source)
            redirect(value, source.outputs[0])
    for node in graph:
        for body in subgraphs(node).values():
            _normalize(body)


def open_declared_sizes(model: ir.Model) -> None:
    """Paddle runs a model at sizes other than those it declares. Only an image's channels are taken on trust."""
    for value in model.graph.inputs if model.producer_name == "paddle" else ():
        if value.shape is not None:
            is_image = len(value.shape) >= 4
            value.shape = ir.Shape(
                [size if is_image and axis == _CHANNEL_AXIS else None for axis, size in enumerate(value.shape)]
            )
