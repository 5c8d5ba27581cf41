"""The two small GEMVs of squeeze-and-excite in one kernel, with a block for each image."""

import numpy as np

from gpurt.graph.dims import static
from gpurt.graph.facts import Operation
from gpurt.graph.geometry.windows import windows
from gpurt.kernels_cuda.conv.window import formula_with_bias
from gpurt.kernels_cuda.elementwise.epilogue import make_epilogue
from gpurt.kernels_cuda.gemm.matmul import padded_rows
from gpurt.kernels_cuda.gemm.tiles import chunk_elements
from gpurt.kernels_cuda.launch.launcher import C_TYPES, TypeName, kernel
from gpurt.kernels_cuda.launch.site import Site
from gpurt.kernels_cuda.launch.thread_group import WARP, power_of_two
from gpurt.plan.steps import Argument, Launch
from gpurt.plan.tensors import TO_CHANNELS_LAST

_THREADS = 512
_MOST_WEIGHT_BYTES = 64 << 10  # Of a layer. One multiprocessor reads them all, 8 chunks for each thread.
_MOST_CHANNELS = 2048
_LAYER = """\
namespace {name} {{
{epilogue}struct Layer {{
  using Epilogue = GeneratedEpilogue;
  using T = {type};
  static constexpr int k = {k}, n = {n}, stored_n = {stored_n}, group_size = {group_size};
}};
}}
"""


def _weights(operation: Operation) -> np.ndarray | None:
    """[N, K], if the op multiplies one row of each image by a constant."""
    if operation.op_type not in ("Conv", "MatMul") or (weight := operation.constant(1)) is None:
        return None
    if operation.op_type == "MatMul":
        return weight.T if operation.rank() == weight.ndim == 2 else None
    is_one_pixel = operation.shape()[2:] == weight.shape[2:] == (1, 1)
    is_plain = operation.attribute("group", 1) == 1 and all(s.before == s.after == 0 for s in windows(operation))
    return weight[:, :, 0, 0] if is_one_pixel and is_plain else None


def suits(operation: Operation) -> bool:
    weight = _weights(operation)
    return weight is not None and 0 < weight.nbytes <= _MOST_WEIGHT_BYTES and max(weight.shape) <= _MOST_CHANNELS


def _layer(site: Site, name: str) -> tuple[str, list[Argument]]:
    weight, x, out = _weights(site), site.input(), site.output()
    assert weight is not None
    n, k = weight.shape
    epilogue = make_epilogue(formula_with_bias(site), out, TO_CHANNELS_LAST if out.rank == 4 else (0, 1), 1)
    source = _LAYER.format(
        name=name,
        epilogue=epilogue.source,
        type=C_TYPES[x.dtype],
        k=k,
        n=n,
        stored_n=static(epilogue.stored_columns),
        group_size=min(power_of_two(-(-k // chunk_elements(x.dtype))), WARP),
    )
    return source, [x, *x.strides[:2], padded_rows(site, 1, weight, x.dtype), *epilogue.arguments]


def launch(first: Site, second: Site) -> Launch:
    """`second` reads the result of `first`."""
    (squeezing, before), (widening, after) = _layer(first, "squeezing"), _layer(second, "widening")
    source = kernel(
        "gemm/excitation.cu",
        "excite",
        squeezing + widening,
        First=TypeName("squeezing::Layer"),
        Second=TypeName("widening::Layer"),
        threads=_THREADS,
    )
    return Launch(source, first.shape()[0], _THREADS, (*before, *after))
