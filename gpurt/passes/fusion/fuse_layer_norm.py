"""Finds layer and RMS norms that an exporter spelled out, whose squares would also overflow 16-bit floats."""

import numpy as np
import onnx_ir as ir

from gpurt.graph.dims import is_static, static
from gpurt.graph.edit import apply, only_user, other_input, producer, redirect, scalar, walk
from gpurt.graph.facts import FLOATS, Operation, constant, facts
from gpurt.graph.shape_rules.reductions import reduced_axes
from gpurt.graph.shapes.inference import has_exact_shapes
from gpurt.passes.fusion.unfused import note_why


def fuse_layer_norm(graph: ir.Graph) -> None:
    for node in walk(graph):
        if node.op_type in ("Div", "Mul") and has_exact_shapes(node):
            first, second = Operation(node).value(0), Operation(node).value(1)
            if node.op_type == "Div":
                _fuse(Operation(node), first, second)
            else:
                _fuse(Operation(node), first, _inverted(second))
                _fuse(Operation(node), second, _inverted(first))


def _inverted(value: ir.Value) -> ir.Value | None:
    """What the value is the reciprocal of."""
    node = producer(value, "Reciprocal", "Div")
    return node.inputs[-1] if node is not None and (len(node.inputs) == 1 or scalar(node.inputs[0]) == 1) else None


def _trailing_mean(value: ir.Value | None) -> tuple[ir.Value, int] | None:
    """What the value is a mean of, and the first of the trailing axes that it runs over."""
    node = producer(value, "ReduceMean")
    if node is None or not has_exact_shapes(node) or not (mean := Operation(node)).attribute("keepdims", 1):
        return None
    axes = reduced_axes(mean)
    return (mean.value(0), axes[0]) if axes and axes == list(range(axes[0], mean.rank())) else None


def _is_square(value: ir.Value, of: ir.Value) -> bool:
    node = producer(value, "Pow", "Mul")
    if node is None or node.inputs[0] is not of or facts(value).shape != facts(of).shape:
        return False
    return scalar(node.inputs[1]) == 2 if node.op_type == "Pow" else node.inputs[1] is of


def _fuse(division: Operation, dividend: ir.Value, divisor: ir.Value | None) -> None:
    """An RMS norm divides by the root of the mean square. A layer norm does that to what it has centred."""
    node, root = division.node, producer(divisor, "Sqrt")
    shifted = producer(root.inputs[0], "Add") if root is not None else None
    if shifted is None or division.dtype() not in FLOATS:
        return
    variance, epsilon = shifted.inputs if scalar(shifted.inputs[0]) is None else shifted.inputs[::-1]
    spread = _trailing_mean(variance)
    assert root is not None
    if spread is None:
        note_why(root, "its mean is not taken over the last axes, with those axes kept")
        return
    if scalar(epsilon) is None:
        note_why(root, "its epsilon is not one constant")
        return
    if not _is_square(spread[0], dividend):
        note_why(root, "what it divides is not what it squares")
        return
    axis, sizes = spread[1], division.output_shape()
    if sizes != facts(dividend).shape or not is_static(sizes[axis:]):
        note_why(root, "the axes that it normalises do not have fixed sizes")
        return
    shape = tuple(map(static, sizes[axis:]))
    result, scale = _parameter(node.outputs[0], "Mul", shape)
    scale = np.ones(shape, division.dtype()) if scale is None else scale
    options = {"axis": axis, "epsilon": scalar(epsilon)}
    difference = producer(dividend, "Sub")
    if difference is not None and _trailing_mean(difference.inputs[1]) == (difference.inputs[0], axis):
        result, bias = _parameter(result, "Add", shape)
        redirect(result, apply(node, "LayerNormalization", difference.inputs[0], scale, bias, **options))
    else:
        redirect(result, apply(node, "RMSNormalization", dividend, scale, **options))


def _parameter(value: ir.Value, op_type: str, shape: tuple[int, ...]) -> tuple[ir.Value, np.ndarray | None]:
    """Takes in the next op, if it applies a constant over the normalised axes."""
    user = only_user(value, op_type)
    array = None if user is None else constant(other_input(user, value))
    if user is None or array is None or facts(user.outputs[0]).shape != facts(value).shape:
        return value, None
    inner = array.shape[-len(shape) :]
    if array.size != np.prod(inner):
        return value, None
    return user.outputs[0], np.broadcast_to(array.reshape(inner), shape)
