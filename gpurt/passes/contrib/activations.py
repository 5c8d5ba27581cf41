"""The forms of GELU."""

import onnx_ir as ir

from gpurt.passes.contrib.spelling import Speller, spelling


@spelling("Gelu", "BiasGelu", "FastGelu")
def gelu(op: Speller) -> ir.Value:
    return op("Gelu", op.plus(op.value(0), 1), approximate="tanh" if op.op_type == "FastGelu" else "none")


@spelling("QuickGelu")
def quick_gelu(op: Speller) -> ir.Value:
    x = op.value(0)
    return op("Mul", x, op("Sigmoid", op("Mul", x, op.number(op.attribute("alpha", 1.702), x))))
