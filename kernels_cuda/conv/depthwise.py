"""Convolutions with one filter for each channel. They have too little arithmetic for tensor cores."""

import numpy as np

from gpurt.graph.dims import ceil_div, less, static
from gpurt.graph.geometry.windows import Window
from gpurt.kernels_cuda.conv.window import window_arguments, window_config
from gpurt.kernels_cuda.elementwise.epilogue import make_writer
from gpurt.kernels_cuda.elementwise.formula import Formula
from gpurt.kernels_cuda.gemm.tiles import chunk_elements
from gpurt.kernels_cuda.launch.launcher import TypeName, kernel
from gpurt.kernels_cuda.launch.site import Site
from gpurt.plan.steps import Launch
from gpurt.plan.tensors import TO_CHANNELS_LAST, Tensor

_THREADS = 128
_PIXELS = 4  # For each thread, once there is enough work to fill the GPU that way.
_BLOCKS_TO_FILL = 2  # For each multiprocessor.
_WIDEST_KERNEL, _WIDEST_REACH = 32, 128  # A row of the window is unrolled.


def suits(weight: np.ndarray, groups: int, sides: list[Window]) -> bool:
    across = sides[1]
    is_narrow = across.kernel <= _WIDEST_KERNEL and across.span + _PIXELS * across.stride <= _WIDEST_REACH
    return weight.shape[:2] == (groups, 1) and is_narrow


def launch(
    site: Site, x: Tensor, weight: np.ndarray, sides: list[Window], formula: Formula, out: Tensor
) -> list[Launch]:
    down, across = sides
    lanes, pixel_stride = chunk_elements(x.dtype), static(x.padded_channels)
    writer = make_writer(formula, out, TO_CHANNELS_LAST, lanes)
    taps = np.pad(np.moveaxis(weight[:, 0], 0, -1), [(0, 0), (0, 0), (0, pixel_stride - len(weight))])
    lines = out.shape[0] * down.output
    arguments = (x, site.arranged(1, taps, x.dtype), lines, *window_arguments(sides), *writer.arguments)
    blocks = {
        pixels: ceil_div(lines * ceil_div(across.output, pixels) * ceil_div(writer.stored_columns, lanes), _THREADS)
        for pixels in (1, _PIXELS)
    }
    is_small = less(blocks[_PIXELS], _BLOCKS_TO_FILL * site.target.multiprocessors)
    launches: list[Launch] = []
    for pixels, when in ((1, is_small), (_PIXELS, 1 - is_small)):
        source = kernel(
            "conv/depthwise.cu",
            "depthwise",
            writer.source,
            Writer=TypeName("GeneratedWriter"),
            T=x.dtype,
            threads=_THREADS,
            pixels=pixels,
            channels=static(writer.stored_columns),
            pixel_stride=pixel_stride,
            **window_config(sides),
        )
        if when != 0:
            launches.append(
                Launch(source, blocks[pixels], _THREADS, arguments, when=when, is_alternative=bool(launches))
            )
    return launches
