"""Spells ONNX's other quantised ops with those that have kernels, to the same results."""

import numpy as np
import onnx_ir as ir

from gpurt.graph.edit import apply, replace, walk
from gpurt.graph.facts import BYTES, FLOAT32, Operation, facts
from gpurt.graph.shapes.inference import has_exact_shapes
from gpurt.passes.precision.layers import NEEDS_FLOAT32


def spell_integer_ops(graph: ir.Graph, spells_dynamic: bool) -> None:
    for node in walk(graph):
        if node.op_type == "DynamicQuantizeLinear" and spells_dynamic and has_exact_shapes(node):
            _spell_dynamic(node)
        elif node.op_type in ("QLinearConv", "QLinearMatMul") and _is_plain(Operation(node)):
            _spell_gemm(Operation(node))


def _spell_dynamic(node: ir.Node) -> None:
    x, zero, one = node.inputs[0], np.array(0, FLOAT32), np.array(1, FLOAT32)
    low = apply(node, "Min", apply(node, "ReduceMin", x, keepdims=0), zero)
    high = apply(node, "Max", apply(node, "ReduceMax", x, keepdims=0), zero)
    for value in (low, high):
        value.meta[NEEDS_FLOAT32] = True  # Or the scale would follow in 16 bits, where it can underflow.
    step = apply(node, "Div", apply(node, "Sub", high, low), np.array(255, FLOAT32))
    scale = apply(node, "Where", apply(node, "Greater", high, low), step, one)
    zero_point = apply(node, "QuantizeLinear", apply(node, "Neg", low), scale)
    replace(node, apply(node, "QuantizeLinear", x, scale, zero_point), scale, zero_point)


def _is_plain(operation: Operation) -> bool:
    """Bytes and constant float32 scales, of which only the weights have one for each channel."""
    if any(operation.constant(index) is None or operation.dtype(index) != FLOAT32 for index in (1, 4, 6)):
        return False
    x_scale, weight_scale, y_scale = map(operation.fixed, (1, 4, 6))
    known = [facts(operation.value(index)) for index in (0, 3, 7)]
    are_bytes = all(each.dtype in BYTES and each.shape is not None for each in known)
    return are_bytes and x_scale.size == y_scale.size == 1 and max(weight_scale.ndim, operation.rank(7)) <= 1


def _spell_gemm(operation: Operation) -> None:
    node, is_convolution = operation.node, operation.op_type == "QLinearConv"
    if not is_convolution and operation.constant(3) is None and operation.fixed(4).size == 1:
        # As in attention. The integer kernels take only weights on the right.
        left, right = (apply(node, "DequantizeLinear", *node.inputs[index : index + 3]) for index in (0, 3))
        replace(node, apply(node, "QuantizeLinear", apply(node, "MatMul", left, right), *node.inputs[6:8]))
        return
    operands = (node.inputs[index] for index in (0, 3, 2, 5))
    sums = apply(node, "ConvInteger" if is_convolution else "MatMulInteger", *operands, **operation.attributes())
    by_channel = [-1, *[1] * (operation.rank() - 2 if is_convolution else 0)]
    if operation.has(8):
        sums = apply(node, "Add", sums, apply(node, "Reshape", operation.value(8), np.array(by_channel)))
    factors = operation.fixed(1).ravel() * operation.fixed(4) / operation.fixed(6).ravel()
    if not is_convolution and (weight := operation.constant(3)) is not None and weight.ndim == 2:
        factors = np.broadcast_to(factors, weight.shape[1])  # As data, so that layers share a kernel.
    floats = apply(node, "Cast", sums, to=int(ir.DataType.FLOAT))
    steps = apply(node, "Mul", floats, factors.reshape(by_channel if factors.size > 1 else ()))
    replace(node, apply(node, "QuantizeLinear", steps, np.ones((1,) * operation.rank(7), FLOAT32), operation.value(7)))
