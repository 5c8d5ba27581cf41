"""Marks the images that are stored channels-last: all from the first convolution's input to the last one's output."""

import onnx_ir as ir

from gpurt.graph.edit import is_port, producer, readers, walk
from gpurt.graph.facts import FLOATS, facts
from gpurt.graph.shape_rules import QUANTIZING
from gpurt.numpy_ops import ELEMENTWISE

_WINDOWED = {"Conv", "ConvInteger", "ConvTranspose", "MaxPool", "AveragePool"}
# These work in either layout, so they take that of their neighbours.
_POINTWISE = ELEMENTWISE | QUANTIZING
_FOLLOWERS = _POINTWISE | {
    *("Concat", "Pad", "Resize", "Slice", "Split", "InstanceNormalization", "GroupNormalization"),
    *("GlobalAveragePool", "GlobalMaxPool", "ReduceMean", "ReduceMax", "ReduceSum"),
}


def _is_image(value: ir.Value | None) -> bool:
    if value is None or value.producer() is None:
        return False
    known = facts(value)
    if known.dtype is None or known.shape is None:
        return False
    # The other kernels' channels-last forms are for floats.
    is_quantized = all(user.op_type in ("ConvInteger", "DequantizeLinear") for user in readers(value))
    is_number = (
        known.dtype in FLOATS or producer(value, "ConvInteger") or (producer(value, "QuantizeLinear") and is_quantized)
    )
    return bool(is_number) and len(known.shape) == 4 and isinstance(known.shape[1], int)


def choose_layout(graph: ir.Graph) -> None:
    nodes = list(walk(graph))
    wanted: set[ir.Value | None] = set()  # These lead to a window.
    leaving: set[ir.Value] = set()  # These lead only out of the graph, which takes them in C order.
    for node in reversed(nodes):
        for value in node.outputs:
            users = value.consumers()
            if all(is_port(user) or (user.op_type in _POINTWISE and user.outputs[0] in leaving) for user in users):
                leaving.add(value)
        if node.op_type in _WINDOWED:
            wanted.add(node.inputs[0])
        elif node.op_type in _FOLLOWERS and any(value in wanted and _is_image(value) for value in node.outputs):
            wanted.update(node.inputs)
    for node in nodes:
        follows = node.op_type in _FOLLOWERS
        arrives = node.op_type in _WINDOWED or (follows and any(x and facts(x).channels_last for x in node.inputs))
        for value in filter(_is_image, node.outputs):
            facts(value).channels_last = (arrives and value not in leaving) or (follows and value in wanted)
