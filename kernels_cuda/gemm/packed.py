"""Products with weights that stay packed. For many rows, a layer's are widened into the arena for one GEMM."""

import numpy as np

from gpurt.graph.dims import Dim, at_most, ceil_div, is_static, product, static
from gpurt.graph.facts import FLOATS, Operation
from gpurt.graph.packed import PACKED_GATHER, PACKED_MATMUL, UNPACK
from gpurt.kernels_cuda.elementwise.epilogue import make_epilogue
from gpurt.kernels_cuda.gemm.matmul import multiply
from gpurt.kernels_cuda.gemm.problem import chunk_elements
from gpurt.kernels_cuda.launch.launcher import ConfigValue, either, kernel, launcher, only_when
from gpurt.kernels_cuda.launch.site import Site
from gpurt.plan.steps import Argument, Launch
from gpurt.plan.tensors import Tensor

_FILE = "gemm/packed.cu"
_RUN = 8  # The weights that a thread widens at once.
_THREADS, _WARP, _TILE_ROWS = 128, 32, 4
_FEW_ROWS = 16  # Each tile of rows widens the weights again.
_WARPS_PER_MULTIPROCESSOR = 8  # With fewer, a warp takes one column and not four.


def _first(operation: Operation) -> int:
    """The input that holds the bytes."""
    return int(operation.op_type != UNPACK)


def _declines(operation: Operation) -> str | None:
    shape = (*operation.shape(first := _first(operation)), *operation.shape(first + 1))
    if not is_static(shape) or 0 in shape or not operation.attribute("depth"):
        return "its kernel takes weights of a fixed size that are not empty"
    if operation.dtype(first + 1) not in FLOATS or (
        operation.op_type == PACKED_MATMUL and operation.dtype() not in FLOATS
    ):
        return "its kernel takes only floats of 16 or 32 bits"
    return None


def _weights(site: Site) -> tuple[dict[str, ConfigValue], list[Argument]]:
    """What fills the kernels' `PackedWeights`."""
    packed, scales = site.dense(first := _first(site)), site.dense(first + 1)
    zeros, bits = site.dense(first + 2) if site.has(first + 2) else None, site.attribute("bits")
    config: dict[str, ConfigValue] = {
        "Scale": scales.dtype,
        "Zero": (zeros or packed).dtype,
        "has_zeros": zeros is not None,
        "bits": bits,
        "block": static(packed.shape[1] * 8 // bits // scales.shape[1]),
        "threads": _THREADS,
    }
    return config, [packed, scales, zeros, packed.shape[0], ceil_div(site.attribute("depth"), _RUN), scales.shape[1]]


def _unpacked(site: Site, dtype: np.dtype, when: Dim = 1) -> tuple[Tensor, Launch]:
    """[N, K], with zeros after each row up to a whole run. It takes no memory at the sizes that do not need it."""
    (config, arguments), columns, depth = _weights(site), site.shape(_first(site))[0], site.attribute("depth")
    out = Tensor.new(dtype, (columns, ceil_div(depth, _RUN) * _RUN))
    out.buffer.nbytes *= when
    source = kernel(_FILE, "unpack_weights", T=dtype, **config)
    return out, Launch(source, ceil_div(out.size // _RUN, _THREADS), _THREADS, (*arguments, out, depth), when=when)


@launcher(UNPACK, declines=_declines)
def unpack_weights(site: Site) -> list[Launch]:
    out, launch = _unpacked(site, site.output_dtype())
    site.set_output(out.sliced(1, 0, site.attribute("depth")).transposed((1, 0)))
    return [launch]


@launcher(PACKED_GATHER, declines=_declines)
def packed_gather(site: Site) -> list[Launch]:
    (config, arguments), indices, depth = _weights(site), site.dense(), site.attribute("depth")
    source = kernel(_FILE, "packed_gather", Index=indices.dtype, **config)
    arguments += (indices, indices.size, site.output(channels_last=False), depth)
    return [Launch(source, ceil_div(indices.size * ceil_div(depth, _RUN), _THREADS), _THREADS, arguments)]


@launcher(PACKED_MATMUL, declines=_declines, takes_epilogue=True)
def packed_matmul(site: Site) -> list[Launch]:
    a, order, depth = site.dense(), range(site.rank()), site.attribute("depth")
    out, rows = site.output_in_order(order, strided=True), product(a.shape[:-1])
    is_few = 0 if depth % _RUN else at_most(rows, _FEW_ROWS)
    few, many = [], []
    if is_few != 0:
        (config, arguments), columns = _weights(site), static(out.shape[-1])
        per_warp = 4 if columns >= 4 * _WARPS_PER_MULTIPROCESSOR * site.target.multiprocessors else 1
        epilogue = make_epilogue(site.formula, out, order, vec_size=1, any_width=True)
        source = epilogue.kernel(
            _FILE, "packed_matmul", T=a.dtype, columns_per_warp=per_warp, rows=_TILE_ROWS, **config
        )
        grid = (ceil_div(columns, per_warp * _THREADS // _WARP), ceil_div(rows, _TILE_ROWS))
        few = [Launch(source, grid, _THREADS, (*arguments, a, rows, *epilogue.arguments), when=is_few)]
    if is_few != 1:
        (weight, unpacking), chunk = _unpacked(site, a.dtype, 1 - is_few), chunk_elements(a.dtype)
        weight = weight.sliced(1, 0, ceil_div(depth, chunk) * chunk)
        gemms = multiply(site, a, weight, make_epilogue(site.formula, out, order, any_width=True))
        many = [unpacking, *only_when(1 - is_few, gemms)]
    return either(few, many)
