"""A network's first convolution. Padding its few channels to a chunk, as the GEMM does, would be mostly waste."""

import numpy as np

from gpurt.graph.dims import ceil_div, maximum, minimum, static
from gpurt.graph.facts import BFLOAT16, FLOAT16, Operation
from gpurt.graph.geometry.windows import Window, windows
from gpurt.kernels_cuda.conv.fragments import GROUP, fragments, padded
from gpurt.kernels_cuda.conv.window import (
    footprint,
    formula_with_bias,
    require_countable_pixels,
    window_arguments,
    window_config,
)
from gpurt.kernels_cuda.elementwise.epilogue import make_epilogue
from gpurt.kernels_cuda.launch.launcher import TypeName
from gpurt.kernels_cuda.launch.site import Site
from gpurt.kernels_cuda.launch.thread_group import WARP
from gpurt.plan.steps import Launch
from gpurt.plan.tensors import TO_CHANNELS_LAST

_WARPS, _TILE_WIDTH = 4, 16
_CHANNELS, _PIXEL_BYTES = 4, 8
_MOST_POSITIONS = 8 * _WARPS * WARP  # A patch passes through registers.
_MOST_TAPS = 64
_MOST_VECTORS = 4  # Of accumulators, for one column of a thread's pixels.


def _positions(window: list[Window], warp_rows: int) -> int:
    return footprint(window[0], _WARPS * warp_rows) * footprint(window[1], _TILE_WIDTH)


def suits(operation: Operation) -> bool:
    if operation.op_type != "Conv" or operation.dtype() not in (FLOAT16, BFLOAT16):
        return False
    if (weight := operation.constant(1)) is None or operation.attribute("group", 1) != 1:
        return False
    window = windows(operation)
    is_small = weight[0, 0].size <= _MOST_TAPS and _positions(window, 1) <= _MOST_POSITIONS
    has_few_channels = operation.shape()[1] == weight.shape[1] <= _CHANNELS
    return has_few_channels and is_small and all(axis.dilation == 1 for axis in window)


def launch(site: Site) -> Launch:
    require_countable_pixels(site)
    weight, window = site.fixed(1), windows(site)
    h, w = window
    formula, x = site.computed_input()
    prologue = make_epilogue(formula, x, range(x.rank), 1)
    epilogue = make_epilogue(formula_with_bias(site), site.output(strided=True), TO_CHANNELS_LAST)

    rows = 2 if _positions(window, 2) <= _MOST_POSITIONS else 1
    all_vectors = -(-len(weight) // GROUP)
    columns = -(-all_vectors // (2 if rows == 2 or weight[0, 0].size > _MOST_TAPS // 2 else _MOST_VECTORS))
    vectors = -(-all_vectors // columns)
    by_tap = padded(np.moveaxis(weight, 1, -1), columns * vectors * GROUP, 1, 1, _CHANNELS)
    packed = np.stack([fragments(part, _CHANNELS) for part in by_tap.reshape(columns, vectors * GROUP, -1)])

    patch_height, patch_width = footprint(h, _WARPS * rows), footprint(w, _TILE_WIDTH)
    # Where four taps straddle two rows, the second row's then fall on the banks that the first leaves free.
    pitch = patch_width + (w.kernel + 3 * w.stride - patch_width) % 16
    shared_bytes = packed[0].nbytes + patch_height * pitch * _PIXEL_BYTES
    resident_blocks = 2 if len(formula.operands) + len(site.formula.operands) > 1 else 3  # Operands take registers.
    source = epilogue.kernel(
        "conv/stem.cu",
        "stem",
        prologue.named("GeneratedPrologue"),
        Prologue=TypeName("GeneratedPrologue"),
        T=x.dtype,
        threads=_WARPS * WARP,
        resident_blocks=resident_blocks,
        channels=weight.shape[1],
        warp_rows=rows,
        vectors=vectors,
        stored_outputs=static(epilogue.stored_columns),
        patch_height=patch_height,
        patch_width=patch_width,
        pitch=pitch,
        **window_config(window),
    )
    tiles = x.shape[0] * ceil_div(h.output, _WARPS * rows) * ceil_div(w.output, _TILE_WIDTH)
    blocks = minimum(tiles, maximum(resident_blocks * site.target.multiprocessors // columns, 1))
    arguments = (*prologue.unstored_arguments, site.weight(packed), x.shape[0], *window_arguments(window))
    return Launch(source, (blocks, columns), _WARPS * WARP, (*arguments, *epilogue.arguments), shared_bytes)
