"""What the launchers of convolutions have in common."""

from collections.abc import Sequence

from gpurt.graph.dims import Dim
from gpurt.graph.geometry.windows import Window
from gpurt.kernels_cuda.elementwise.formula import Formula
from gpurt.kernels_cuda.launch.site import Site


def window_config(sides: Sequence[Window]) -> dict[str, int]:
    down, across = sides
    return {
        "kernel_height": down.kernel,
        "kernel_width": across.kernel,
        "stride_down": down.stride,
        "stride_across": across.stride,
        "dilation_down": down.dilation,
        "dilation_across": across.dilation,
    }


def window_arguments(sides: Sequence[Window]) -> tuple[Dim, ...]:
    down, across = sides
    return down.size, across.size, down.output, across.output, down.before, across.before


def reads_own_pixel(sides: Sequence[Window]) -> bool:
    return all(side.kernel == side.stride == 1 and side.before == side.after == 0 for side in sides)


def epilogue_with_bias(site: Site) -> Formula:
    if not site.has(2):
        return site.epilogue
    bias = site.input(2)
    return site.epilogue.with_bias(bias.view((site.output_shape()[1], 1, 1), (bias.strides[0], 0, 0)))
