"""Quantisation, dequantisation, and integer GEMMs and convolutions."""

import numpy as np
import onnx_ir as ir

from gpurt.graph.facts import FLOAT32, Facts, Operation, UnknownError
from gpurt.graph.shape_rules.matmul import matmul
from gpurt.graph.shape_rules.registry import require_shape, result, rule
from gpurt.graph.shape_rules.spatial import convolution

QUANTIZING = frozenset(["QuantizeLinear", "DequantizeLinear"])
_UINT8, _INT32 = np.dtype(np.uint8), np.dtype(np.int32)


@rule(*QUANTIZING)
def linear(operation: Operation) -> Facts:
    for index in () if operation.attribute("block_size") else operation.indices[1:]:
        if operation.rank(index) > min(operation.rank(), 1):
            raise UnknownError
        if operation.shape(index) not in ((), (1,)):
            if not isinstance(operation.shape(index)[0], int):
                raise UnknownError  # It may turn out to be a single one.
            size = operation.shape()[operation.axis(1)]
            require_shape(operation, index, [size], "one scale and zero point for each index of its axis")
    if operation.op_type == "QuantizeLinear" and operation.has(2):
        return result(operation, operation.shape(), operation.dtype(2))
    if chosen := operation.attribute("output_dtype"):
        return result(operation, operation.shape(), ir.DataType(chosen).numpy())
    return result(operation, operation.shape(), _UINT8 if operation.op_type == "QuantizeLinear" else operation.dtype(1))


@rule("DynamicQuantizeLinear")
def dynamic(operation: Operation) -> list[Facts]:
    return [result(operation, operation.shape(), _UINT8), Facts(FLOAT32, ()), Facts(_UINT8, ())]


@rule("MatMulInteger", "ConvInteger")
def integer_gemm(operation: Operation) -> Facts:
    if any(operation.dtype(index) != operation.dtype(index - 2) for index in operation.indices[2:]):
        raise UnknownError
    float_rule = matmul if operation.op_type == "MatMulInteger" else convolution
    found = float_rule(operation)
    assert isinstance(found, Facts)
    return Facts(_INT32, found.shape)
