"""Convolutions with one filter for each channel. They have too little arithmetic for tensor cores."""

import numpy as np

from gpurt.graph.dims import ceil_div, less, static
from gpurt.graph.geometry.windows import Window
from gpurt.kernels_cuda.conv.window import window_arguments, window_config
from gpurt.kernels_cuda.elementwise.epilogue import make_epilogue
from gpurt.kernels_cuda.elementwise.formula import Formula
from gpurt.kernels_cuda.gemm.problem import chunk_elements
from gpurt.kernels_cuda.launch.site import Site
from gpurt.kernels_cuda.launch.thread_group import USUAL_THREADS, WARP, block_sizes
from gpurt.plan.steps import Launch
from gpurt.plan.tensors import TO_CHANNELS_LAST, Tensor

_PIXELS = 4  # For each thread, once there is enough work to fill the GPU that way.
_WARPS_TO_FILL = 8  # For each multiprocessor.
_WIDEST_KERNEL, _WIDEST_FOOTPRINT = 32, 128  # A row of the window is unrolled.


def suits(weight: np.ndarray, groups: int, window: list[Window]) -> bool:
    w = window[1]
    is_narrow = w.kernel <= _WIDEST_KERNEL and w.span + _PIXELS * w.stride <= _WIDEST_FOOTPRINT
    return weight.shape[:2] == (groups, 1) and is_narrow


def launch(
    site: Site, x: Tensor, weight: np.ndarray, window: list[Window], formula: Formula, out: Tensor
) -> list[Launch]:
    h, w = window
    vec_size, pixel_stride = chunk_elements(x.dtype), static(x.padded_channels)
    epilogue = make_epilogue(formula, out, TO_CHANNELS_LAST, vec_size, any_width=True)
    taps = np.pad(np.moveaxis(weight[:, 0], 0, -1), [(0, 0), (0, 0), (0, pixel_stride - len(weight))])
    lines = out.shape[0] * h.output
    sizes = (lines, *window_arguments(window), h.stride, pixel_stride)
    arguments = (x, site.packed_weight(1, taps, x.dtype), *sizes, *epilogue.arguments)
    warps = {
        pixels: ceil_div(lines * ceil_div(w.output, pixels) * ceil_div(epilogue.stored_columns, vec_size), WARP)
        for pixels in (1, _PIXELS)
    }
    multiprocessors = site.target.multiprocessors
    enough = _WARPS_TO_FILL * multiprocessors
    may_be_small = site.scope.demand.least(warps[_PIXELS]) < enough // 2  # Near the limit, either will do.
    is_small = less(warps[_PIXELS], enough) if may_be_small else 0
    launches: list[Launch] = []
    for pixels, when in ((1, is_small), (_PIXELS, 1 - is_small)):
        source = epilogue.kernel(
            "conv/depthwise.cu",
            "depthwise",
            T=x.dtype,
            threads=USUAL_THREADS,
            pixels=pixels,
            has_constant_weights=site.constant(1) is not None,
            **window_config(window, stride_h_is_an_argument=True),
        )
        for threads, fits in block_sizes(warps[1], multiprocessors) if pixels == 1 else [(USUAL_THREADS, 1)]:
            if when * fits != 0:
                blocks = ceil_div(warps[pixels], threads // WARP)
                launches.append(
                    Launch(source, blocks, threads, arguments, when=when * fits, is_alternative=bool(launches))
                )
    return launches
