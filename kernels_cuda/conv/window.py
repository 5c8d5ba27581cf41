"""A sliding window as kernels take it, and a convolution's bias."""

from collections.abc import Sequence

from gpurt.graph.dims import Dim, at_most, product
from gpurt.graph.geometry.windows import Window
from gpurt.kernels_cuda.elementwise.formula import Formula
from gpurt.kernels_cuda.launch.site import Site

_MOST_PIXELS = 2**30  # The kernels count pixels in 32 bits.


def window_config(window: Sequence[Window], *, stride_h_is_an_argument: bool = False) -> dict[str, int]:
    h, w = window
    return {
        "kernel_h": h.kernel,
        "kernel_w": w.kernel,
        **({} if stride_h_is_an_argument else {"stride_h": h.stride}),
        "stride_w": w.stride,
        "dilation_h": h.dilation,
        "dilation_w": w.dilation,
    }


def window_arguments(window: Sequence[Window]) -> tuple[Dim, ...]:
    h, w = window
    return h.size, w.size, h.output, w.output, h.before, w.before


def footprint(axis: Window, outputs: int) -> int:
    """The pixels that so many neighbouring windows cover."""
    return (outputs - 1) * axis.stride + axis.span


def require_countable_pixels(site: Site) -> None:
    for pixels in (site.shape(), site.output_shape()):
        site.require(at_most(pixels[0] * product(pixels[2:]), _MOST_PIXELS), "at most 2^30 pixels in a batch")


def reads_own_pixel(window: Sequence[Window]) -> bool:
    return all(axis.kernel == axis.stride == 1 and axis.before == axis.after == 0 for axis in window)


def formula_with_bias(site: Site) -> Formula:
    if not site.has(2):
        return site.formula
    bias = site.input(2)
    return site.formula.with_bias(bias.view((site.output_shape()[1], 1, 1), (bias.strides[0], 0, 0)))
