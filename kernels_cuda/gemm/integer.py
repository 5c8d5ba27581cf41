"""Convolutions and GEMMs of 8-bit integers, on tensor cores, with exact 32-bit accumulators."""

from dataclasses import replace

import numpy as np

from gpurt.graph.facts import BYTES, Operation
from gpurt.graph.quantization import to_signed_bytes
from gpurt.kernels_cuda.conv.convolution import convolve, input_image
from gpurt.kernels_cuda.elementwise.epilogue import make_epilogue
from gpurt.kernels_cuda.elementwise.formula import Formula
from gpurt.kernels_cuda.gemm.matmul import multiply_into_output
from gpurt.kernels_cuda.launch.launcher import launcher
from gpurt.kernels_cuda.launch.site import Site
from gpurt.plan.steps import Launch
from gpurt.plan.tensors import TO_CHANNELS_LAST


def _weights(operation: Operation) -> np.ndarray | None:
    """The weights less their zero point, with the output's channels first."""
    weight, zero_point = operation.constant(1), operation.constant(3)
    if weight is None or weight.size == 0 or (operation.has(3) and zero_point is None):
        return None
    return to_signed_bytes(weight if operation.op_type == "ConvInteger" else weight.T, zero_point, axis=0)


def _declines(operation: Operation) -> str | None:
    is_convolution = operation.op_type == "ConvInteger"
    if operation.dtype() not in BYTES:
        return f"its kernel does not take {operation.dtype()}"
    if operation.rank() != 4 if is_convolution else operation.rank() < 2 or operation.rank(1) != 2:
        return "its kernel takes only lines and images" if is_convolution else "its kernel takes one matrix of weights"
    if _weights(operation) is None:
        return "its kernel takes only constant weights that are signed bytes, once their zero point is taken off"
    if operation.has(2) and operation.shape(2) not in ((), (1,)):
        return "its kernel takes one zero point for the whole input"
    if is_convolution and operation.has(2) and operation.constant(2) is None:
        return "its kernel takes only a constant zero point"
    return None


@launcher("ConvInteger", "MatMulInteger", declines=_declines, takes_epilogue=True)
def integer_gemm(site: Site) -> list[Launch]:
    weight = _weights(site)
    assert weight is not None
    weight_sums = weight.reshape(len(weight), -1).sum(axis=1, dtype=np.int32)
    if site.op_type == "MatMulInteger":
        return multiply_into_output(site, site.input(), weight, _corrected(site, weight_sums))
    epilogue = make_epilogue(_corrected(site, weight_sums.reshape(-1, 1, 1)), site.output(), TO_CHANNELS_LAST)
    return convolve(site, input_image(site), weight, epilogue, site.fixed(2).item() if site.has(2) else 0)


def _corrected(site: Site, weight_sums: np.ndarray) -> Formula:
    """The site's formula, after the zero point correction: each channel loses the zero point times its weights' sum."""
    formula, zero_point = replace(site.formula, accumulator_type="int"), site.constant(2)
    if not site.has(2) or (zero_point is not None and not zero_point.any()):
        return formula
    if zero_point is not None:
        return formula.with_bias(site.weight(weight_sums * np.int32(-zero_point.item())))
    return formula.preceded_by("{acc} -= {0} * {1};", site.weight(weight_sums), site.input(2))
