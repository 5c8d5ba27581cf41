"""The sum of two convolutions as one GEMM, whose K runs through a pointwise one's channels and then the other's."""

import numpy as np

from gpurt.graph.facts import FLOATS, Operation
from gpurt.graph.geometry.windows import windows
from gpurt.kernels_cuda.conv import stem
from gpurt.kernels_cuda.conv.convolution import Lead, implicit_gemm, input_image
from gpurt.kernels_cuda.conv.window import reads_own_pixel
from gpurt.kernels_cuda.elementwise.epilogue import make_epilogue
from gpurt.kernels_cuda.launch.site import Site
from gpurt.plan.steps import Launch
from gpurt.plan.tensors import TO_CHANNELS_LAST


def _is_plain(operation: Operation) -> bool:
    if operation.op_type != "Conv" or operation.attribute("group", 1) != 1 or operation.dtype() not in FLOATS:
        return False
    return all(operation.constant(index) is not None for index in operation.indices[1:]) and not stem.suits(operation)


def suits(first: Operation, second: Operation) -> bool:
    if not (_is_plain(first) and _is_plain(second)) or first.output_shape() != second.output_shape():
        return False
    return reads_own_pixel(windows(first)) or reads_own_pixel(windows(second))


def launches(site: Site, addend: Site) -> list[Launch]:
    """`site` has the formula, in which the sum stands for its own result."""
    pointwise, other = (site, addend) if reads_own_pixel(windows(site)) else (addend, site)
    lead, x, formula = Lead(input_image(pointwise), pointwise.fixed(1)[:, :, 0, 0]), input_image(other), site.formula
    if biases := [each.fixed(2).astype(np.float32) for each in (site, addend) if each.has(2)]:
        formula = formula.with_bias(site.weight(np.sum(biases, axis=0).reshape(-1, 1, 1)))
    epilogue = make_epilogue(formula, site.output(strided=True), TO_CHANNELS_LAST)
    return implicit_gemm(other, x, other.fixed(1)[None, None], windows(other), epilogue, lead=lead)
