"""What TensorRT for RTX lacks on compute capability 7.5. Some releases refuse it, and others crash or give zeros."""

import onnx_ir as ir

from gpurt.graph.facts import BFLOAT16, FLOAT16, facts

CAPABILITY = (7, 5)
_GEMMS = ("MatMul", "Gemm", "Einsum", "Attention", "LSTM", "GRU", "RNN")
_CONVOLUTIONS = ("Conv", "ConvTranspose")


def declines(node: ir.Node) -> str | None:
    known = [facts(value) for value in (*node.inputs, *node.outputs) if value is not None]
    if any(each.dtype == BFLOAT16 for each in known):
        lacks = "bfloat16"
    elif node.op_type in _GEMMS and known[0].dtype != FLOAT16:
        lacks = "fp32 GEMM"
    elif node.op_type in _CONVOLUTIONS and len(known[0].shape or ()) > 4:
        lacks = "3-D convolution"
    else:
        return None
    return f"TensorRT for RTX has no {lacks} on compute capability 7.5"
