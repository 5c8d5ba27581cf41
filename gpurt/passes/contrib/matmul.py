"""GEMMs and convolutions with a fused activation, a transposed operand or quantised weights."""

import onnx_ir as ir

from gpurt.passes.contrib.spelling import Speller, spelling

_ACTIVATION_PARAMETERS = {
    "Relu": (),
    "Tanh": (),
    "Sigmoid": (),
    "LeakyRelu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"),
}


def _without_activation(op: Speller, op_type: str) -> ir.Value:
    attributes = {name: op.attribute(name) for name in op.node.attributes if not name.startswith("activation")}
    return op(op_type, *op.node.inputs[:3], **attributes)


def _activated(op: Speller, x: ir.Value, parameters: list[float]) -> ir.Value:
    name = op.attribute("activation")
    if name == "Clip":
        low, high = parameters
        return op("Clip", x, op.number(low, x), op.number(high, x))
    if name not in _ACTIVATION_PARAMETERS:
        raise ValueError(f"its activation {name} is not implemented")
    return op(name, x, **dict(zip(_ACTIVATION_PARAMETERS[name], parameters, strict=False)))


@spelling("FusedConv")
def fused_convolution(op: Speller) -> ir.Value:
    return _activated(op, op.plus(_without_activation(op, "Conv"), 3), list(op.attribute("activation_params", ())))


@spelling("FusedGemm")
def fused_gemm(op: Speller) -> ir.Value:
    parameters = [op.attribute(name) for name in ("activation_alpha", "activation_beta")]
    return _activated(op, _without_activation(op, "Gemm"), parameters)


@spelling("FusedMatMul")
def fused_matmul(op: Speller) -> ir.Value:
    def operand(index: int, flag: str) -> ir.Value:
        if not op.attribute(flag) or (rank := op.rank(index)) < 2:
            return op.value(index)
        return op("Transpose", op.value(index), perm=[*range(rank - 2), rank - 1, rank - 2])

    op.refuse_options("transBatchA", "transBatchB")
    product = op("MatMul", operand(0, "transA"), operand(1, "transB"))
    return op("Mul", product, op.number(op.attribute("alpha", 1.0), product))


def rescaled(op: Speller, integers: ir.Value, left_scale: ir.Value, right_scale: ir.Value) -> ir.Value:
    sums, *scales = (op("Cast", each, to=int(ir.DataType.FLOAT)) for each in (integers, left_scale, right_scale))
    return op("Mul", sums, op("Mul", *scales))


@spelling("DynamicQuantizeMatMul")
def dynamic_quantize_matmul(op: Speller) -> ir.Value:
    left, scale, zero = op.several("DynamicQuantizeLinear", 3, op.value(0))
    return op.plus(rescaled(op, op("MatMulInteger", left, op.value(1), zero, op.optional(3)), scale, op.value(2)), 4)


@spelling("MatMulIntegerToFloat")
def matmul_integer_to_float(op: Speller) -> ir.Value:
    integers = op("MatMulInteger", op.value(0), op.value(1), op.optional(4), op.optional(5))
    return op.plus(op("CastLike", rescaled(op, integers, op.value(2), op.value(3)), op.value(2)), 6)


@spelling("QuantizeLinear", "DequantizeLinear")
def linear_quantization(op: Speller) -> ir.Value:
    return op(op.op_type, *op.node.inputs, axis=op.attribute("axis", 1))
