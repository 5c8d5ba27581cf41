"""Ops on 8-bit integers, each as the float op between a dequantisation and a quantisation."""

import numpy as np
import onnx_ir as ir

from gpurt.passes.contrib.matmul import rescaled
from gpurt.passes.contrib.spelling import Speller, spelling

_SOFTMAX_OF_ONE_AXIS = 13  # Before this opset, it runs over all axes from the given one on.


def _dequantized(op: Speller, index: int) -> ir.Value:
    """An input that is followed by its scale and its zero point."""
    return op("DequantizeLinear", op.value(index), op.value(index + 1), op.optional(index + 2))


def _quantized(op: Speller, x: ir.Value, scale: int, like: int) -> ir.Value:
    """With no zero point, the result has the type of the input `like`."""
    zero = op.optional(scale + 1) or np.zeros((), op.dtype(like))
    return op("QuantizeLinear", x, op.value(scale), zero)


def _plain(op: Speller, *inputs: ir.Value) -> ir.Value:
    return op(op.op_type.removeprefix("QLinear"), *inputs, **op.attributes("channels_last", "opset"))


@spelling("QLinearSigmoid", "QLinearLeakyRelu")
def activation(op: Speller) -> ir.Value:
    return _quantized(op, _plain(op, _dequantized(op, 0)), 3, like=0)


@spelling("QLinearAdd", "QLinearMul")
def arithmetic(op: Speller) -> ir.Value:
    return _quantized(op, _plain(op, _dequantized(op, 0), _dequantized(op, 3)), 6, like=0)


@spelling("QLinearWhere")
def where(op: Speller) -> ir.Value:
    return _quantized(op, _plain(op, op.value(0), _dequantized(op, 1), _dequantized(op, 4)), 7, like=1)


@spelling("QLinearConcat")
def concat(op: Speller) -> ir.Value:
    parts = [_dequantized(op, index) for index in range(2, len(op.node.inputs), 3)]
    return _quantized(op, _plain(op, *parts), 0, like=2)


@spelling("QLinearAveragePool", "QLinearGlobalAveragePool")
def pool(op: Speller) -> ir.Value:
    x = _dequantized(op, 0)
    if not op.attribute("channels_last"):
        return _quantized(op, _plain(op, x), 3, like=0)
    last = op.rank() - 1
    pooled = _plain(op, op("Transpose", x, perm=[0, last, *range(1, last)]))
    return _quantized(op, op("Transpose", pooled, perm=[0, *range(2, last + 1), 1]), 3, like=0)


@spelling("QLinearSoftmax")
def softmax(op: Speller) -> ir.Value:
    x = _dequantized(op, 0)
    if op.attribute("opset") >= _SOFTMAX_OF_ONE_AXIS or op.attribute("axis", -1) in (-1, op.rank() - 1):
        return _quantized(op, _plain(op, x), 3, like=0)
    rows = op("Softmax", op("Flatten", x, axis=op.attribute("axis", -1)))
    return _quantized(op, op("Reshape", rows, op("Shape", x), allowzero=1), 3, like=0)


@spelling("QGemm")
def gemm(op: Speller) -> ir.Value:
    def operand(index: int, flag: str) -> ir.Value:
        return op("Transpose", op.value(index), perm=[1, 0]) if op.attribute(flag) else op.value(index)

    integers = op("MatMulInteger", operand(0, "transA"), operand(3, "transB"), op.optional(2), op.optional(5))
    scale = op("Mul", op.value(1), op.number(op.attribute("alpha", 1.0), op.value(1)))
    result = rescaled(op, op.plus(integers, 6), scale, op.value(4))
    return _quantized(op, result, 7, like=0) if op.has(7) else result
