"""Turns a GEMM or convolution of dequantised operands into an exact integer one, followed by a scaling of its sums.

Fusion then puts the scaling, the bias, and all up to the next QuantizeLinear into its epilogue.
"""

import numpy as np
import onnx_ir as ir

from gpurt import numpy_ops
from gpurt.graph.edit import apply, insert, only_user, other_input, producer, readers, replace, scalar, walk
from gpurt.graph.facts import BYTES, FLOAT32, FLOATS, INEXACT, Operation, constant
from gpurt.graph.quantization import INTEGER_GEMMS, VIEWS, dequantizer, to_signed_bytes
from gpurt.graph.shapes.inference import has_exact_shapes
from gpurt.numpy_ops import ELEMENTWISE
from gpurt.passes.precision.layers import DEQUANTIZED
from gpurt.passes.simplify.fold_constants import UNFOLDED, fold_constants

_MOST_TERMS = 2**16  # Beyond it, a sum of products of bytes may not fit 32 bits.


def hold_quantized_weights(graph: ir.Graph) -> None:
    """Keeps constant folding from turning quantised weights into floats."""
    for node in walk(graph):
        if node.op_type in ("Conv", "Gemm", "MatMul") and len(node.inputs) > 1:
            (x, _), (weight, _) = map(dequantizer, node.inputs[:2])
            if x is not None and weight is not None:
                weight.meta[UNFOLDED] = True


def make_integer_gemms(graph: ir.Graph, leaves_symmetric: bool) -> None:
    """With `leaves_symmetric`, layers of the only form that TensorRT takes stay as they are."""
    held = {node for node in walk(graph) if node.op_type == "DequantizeLinear" and constant(node.inputs[0]) is not None}
    follows_a_gemm = False
    for node in walk(graph):
        if node.op_type == "QuantizeLinear":
            if follows_a_gemm:
                node.metadata_props[INEXACT] = "1"  # Its input is already off by more than a last bit.
            if not leaves_symmetric:
                _quantize_before_reshaping(node)
        elif node.op_type in ("Conv", "MatMul") and has_exact_shapes(node):
            (x, _), (weight, _) = map(dequantizer, node.inputs[:2])
            if x is None or weight is None or not (has_exact_shapes(x) and has_exact_shapes(weight)):
                continue
            if leaves_symmetric and _is_symmetric(Operation(x)) and _is_symmetric(Operation(weight)):
                held.discard(weight)
                weight.meta[UNFOLDED] = True
            else:
                follows_a_gemm |= _rewrite(Operation(node))
    for node in held:
        node.meta[UNFOLDED] = False
    if held:
        fold_constants(graph)
    for node in walk(graph):
        if node.op_type in INTEGER_GEMMS:
            _mark_scaled(node.outputs[0])
    if not leaves_symmetric:
        _dequantize_for_each_reader(graph)


def _is_symmetric(operation: Operation) -> bool:
    zero_point = operation.constant(2) if operation.has(2) else np.zeros(1)
    return operation.dtype() == np.int8 and zero_point is not None and not zero_point.any()


def _rewrite(operation: Operation) -> bool:
    node, is_convolution = operation.node, operation.op_type == "Conv"
    source, views = dequantizer(node.inputs[0])
    assert source is not None
    x = Operation(source)
    scale, zero_point = x.constant(1), x.constant(2) if x.has(2) else np.zeros((), x.dtype())
    if x.dtype() not in BYTES or scale is None or zero_point is None or scale.size != 1 or zero_point.size != 1:
        return False
    if (
        zero_point.dtype != x.dtype()
        or operation.dtype() not in FLOATS
        or operation.rank(1) != (4 if is_convolution else 2)
    ):
        return False
    if (weights := _weights(operation.value(1), axis=0 if is_convolution else 1)) is None:
        return False
    quantized, scales = weights
    if quantized.size > _MOST_TERMS * scales.size or (is_convolution and quantized.shape[1] == 1):
        return False  # A depthwise convolution has a better kernel for floats.
    value = x.value(0)
    for view in views:
        value = _repeat(view, node, value, *view.inputs[1:])
    sums = _repeat(node, node, value, quantized, zero_point.reshape(()), op_type=f"{node.op_type}Integer")
    by_channel = [-1, 1, 1] if is_convolution else [-1]
    factors = scales * scale.astype(FLOAT32).item()
    result = apply(node, "Mul", apply(node, "Cast", sums, to=int(ir.DataType.FLOAT)), factors.reshape(by_channel))
    if operation.has(2):
        result = apply(node, "Add", result, _bias(operation, by_channel))
    if operation.dtype() != FLOAT32:
        result = apply(node, "Cast", result, to=int(ir.DataType.from_numpy(operation.dtype())))
    replace(node, result)
    return True


def _mark_scaled(sums: ir.Value) -> None:
    """Scales and biases stay in float32, and what follows them need not."""
    cast = only_user(sums, "Cast")
    scaling = cast and only_user(cast.outputs[0], "Mul")
    if scaling is None:
        return
    result = scaling.outputs[0]
    while (user := only_user(result, "Mul", "Add")) is not None:
        if user.op_type == "Add" and constant(other_input(user, result)) is None:
            break
        result = user.outputs[0]
    result.meta[DEQUANTIZED] = True


def _bias(operation: Operation, shape: list[int]) -> ir.Value | np.ndarray:
    if (bias := operation.constant(2)) is not None:
        return bias.astype(FLOAT32).reshape(shape)
    column = apply(operation.node, "Reshape", operation.value(2), np.array(shape))
    return apply(operation.node, "Cast", column, to=int(ir.DataType.FLOAT))


def _repeat(node: ir.Node, before: ir.Node, *inputs: ir.Value | np.ndarray | None, op_type: str = "") -> ir.Value:
    copy = insert(before, op_type or node.op_type, inputs, **Operation(node).attributes())
    copy.metadata_props.update(node.metadata_props)
    return copy.outputs[0]


def _weights(value: ir.Value, axis: int) -> tuple[np.ndarray, np.ndarray] | None:
    """The weights as signed bytes, and a scale for each index of the axis, if the weights have that form."""
    source, views = dequantizer(value)
    assert source is not None
    operation = Operation(source)
    given = [each for node in (source, *views) for each in node.inputs[int(node is not source) :] if each is not None]
    if operation.attribute("block_size") or any(each.const_value is None for each in given):
        return None
    stored, scales = operation.fixed(0), operation.fixed(1).astype(FLOAT32)
    is_whole = all(operation.fixed(index).size == 1 for index in operation.indices[1:])
    along = 0 if is_whole else operation.axis(1)
    if (
        not (stored.size and stored.ndim)
        or (quantized := to_signed_bytes(stored, operation.constant(2), along)) is None
    ):
        return None
    scales = np.broadcast_to(scales.reshape(-1, *[1] * (quantized.ndim - 1 - along)), quantized.shape)
    for view in views:
        move, arguments = numpy_ops.bind(view), list(map(constant, view.inputs[1:]))
        (quantized,), (scales,) = move(quantized, *arguments), move(scales, *arguments)
    by_channel = np.moveaxis(scales, axis, 0).reshape(quantized.shape[axis], -1)
    return (quantized, by_channel[:, 0]) if (by_channel == by_channel[:, :1]).all() else None


def _quantize_before_reshaping(node: ir.Node) -> None:
    """Moves a QuantizeLinear up past a reshape, where it can join the kernel that makes its input."""
    view = producer(node.inputs[0], "Flatten", "Reshape", "Squeeze")
    if view is None or only_user(view.outputs[0], "QuantizeLinear") is None or producer(view.inputs[0], *VIEWS):
        return
    if all(scalar(each) is not None for each in node.inputs[1:] if each is not None) and has_exact_shapes(view):
        quantized = _repeat(node, node, view.inputs[0], *node.inputs[1:])
        replace(node, _repeat(view, node, quantized, *view.inputs[1:]))


def _dequantize_for_each_reader(graph: ir.Graph) -> None:
    """Each reader can fuse a DequantizeLinear of its own. A shared one would cost a launch and a tensor of floats."""
    for node in list(walk(graph)):
        if node.op_type != "DequantizeLinear" or node.inputs[0] is None or node.inputs[0].const_value is not None:
            continue
        value = node.outputs[0]
        value.meta[DEQUANTIZED] = True
        for user in [user for user in readers(value) if user.op_type in ELEMENTWISE and has_exact_shapes(node)]:
            if len(readers(value)) > 1:
                own = _repeat(node, user, *node.inputs)
                own.meta[DEQUANTIZED] = True
                for index in [index for index, each in enumerate(user.inputs) if each is value]:
                    user.replace_input_with(index, own)
