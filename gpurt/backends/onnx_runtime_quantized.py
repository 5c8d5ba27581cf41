"""Keeps ONNX Runtime's CPU provider from two wrong answers on quantised models."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx_ir as ir

from gpurt.graph.standard import add_initializer

# Where each op takes its weights, and their zero points.
_WEIGHTS = {
    **dict.fromkeys(("MatMulInteger", "ConvInteger", "DynamicQuantizeMatMul"), ((1, 3),)),
    **dict.fromkeys(("QLinearMatMul", "QLinearConv", "QGemm"), ((3, 5),)),
    "MatMulIntegerToFloat": ((1, 5),),
    "QAttention": ((1, 7),),
    "DynamicQuantizeLSTM": ((1, 9), (2, 11)),
    "DequantizeLinear": ((0, 2),),  # Its optimiser turns this and a GEMM into one of the above.
}
_GEMMS = ("Conv", "Gemm", "MatMul")


def make_products_exact(model: ir.Model, runtime: Any) -> None:
    """x86 without VNNI adds pairs of uint8 by int8 products in 16 bits, which saturate. uint8 weights avoid that.

    ONNX Runtime's `session.x64quantprecision` does the same, but only when its optimiser is on.
    """
    nodes = [node for node in model.graph.all_nodes() if _has_signed_weights(node)]
    if not nodes or not _saturates(runtime):
        return
    converted: dict[tuple[ir.Graph, ir.Value | ir.Node], ir.Value] = {}
    for node in nodes:
        graph = node.graph
        assert isinstance(graph, ir.Graph)
        for weight_at, zero_at in _WEIGHTS[node.op_type]:
            node.resize_inputs(max(len(node.inputs), zero_at + 1))
            for index in (weight_at, zero_at):
                key = graph, node.inputs[index] or node
                if key not in converted:
                    converted[key] = add_initializer(graph, _unsigned(node, index))
                node.replace_input_with(index, converted[key])
    for _, signed in converted:
        if isinstance(signed, ir.Value):
            _drop_if_unused(signed)


def _drop_if_unused(value: ir.Value) -> None:
    """Or it would be saved and read again beside its replacement."""
    if value.is_initializer() and not (value.uses() or value.is_graph_input() or value.is_graph_output()):
        assert value.graph is not None
        assert value.name is not None
        del value.graph.initializers[value.name]


def _unsigned(node: ir.Node, index: int) -> np.ndarray:
    """128 more than the input. A zero point that is left out is 0."""
    if (signed := _constant(node, index)) is not None:
        return signed.numpy().view(np.uint8) ^ 128
    scale = _constant(node, 1) if node.op_type == "DequantizeLinear" else None
    return np.full_like(0 if scale is None else scale.numpy(), 128, np.uint8)


def fusing_would_misread_scales(model: ir.Model) -> bool:
    """Its fusion of Q/DQ takes a weight's scales to be one for each output channel, whatever their axis."""
    for node in model.graph.all_nodes():
        if node.op_type == "DequantizeLinear" and (scale := _constant(node, 1)) is not None and scale.size > 1:
            weights = _constant(node, 0)
            rank = 2 if weights is None else len(weights.shape)
            axis = node.attributes.get_int("axis", 1) % max(rank, 1)
            if len(scale.shape) == 1 and any(axis != each for each in _channel_axes(node.outputs[0], rank)):
                return True
    return False


def _channel_axes(weights: ir.Value, rank: int) -> Iterator[int]:
    for user, index in weights.uses():
        if index == 1 and user.op_type in _GEMMS:
            is_transposed = user.attributes.get_int("transB", 0) != 0
            yield 0 if user.op_type == "Conv" or is_transposed else rank - 1


def _constant(node: ir.Node, index: int) -> ir.TensorProtocol | None:
    value = node.inputs[index] if index < len(node.inputs) else None
    return None if value is None else ir.convenience.get_const_tensor(value)


def _has_signed_weights(node: ir.Node) -> bool:
    if node.op_type not in _WEIGHTS or node.domain not in ("", "com.microsoft"):
        return False
    if node.op_type == "DequantizeLinear":
        if _constant(node, 1) is None:
            return False
    elif _has_signed_data(node):  # Those GEMMs are exact, and some have no kernel for uint8 weights.
        return False
    given = [at for pair in _WEIGHTS[node.op_type] for at in pair if at < len(node.inputs) and node.inputs[at]]
    return all((each := _constant(node, at)) is not None and each.dtype == ir.DataType.INT8 for at in given)


def _has_signed_data(node: ir.Node) -> bool:
    data = node.inputs[0]
    zero_point = _constant(node, 2) if node.op_type in ("QLinearMatMul", "QLinearConv", "QGemm") else None
    return any(each is not None and each.dtype == ir.DataType.INT8 for each in (data, zero_point))


@functools.cache
def _saturates(runtime: Any) -> bool:
    shape = (16, 16)
    data, weights = ir.val("data", ir.DataType.UINT8, shape), ir.val("weights", ir.DataType.INT8, shape)
    sums = ir.val("sums", ir.DataType.INT32, shape)
    gemm = ir.node("MatMulInteger", [data, weights], outputs=[sums])
    graph = ir.Graph([data, weights], [sums], nodes=[gemm], opset_imports={"": 13}, name="probe")
    content = ir.to_proto(ir.Model(graph, ir_version=8)).SerializeToString()
    session = runtime.InferenceSession(content, providers=["CPUExecutionProvider"])
    (found,) = session.run(None, {"data": np.full(shape, 255, np.uint8), "weights": np.full(shape, 127, np.int8)})
    return bool((found != 16 * 255 * 127).any())
