"""Launches for kernels in which each output pixel comes from a few input pixels (see image.cuh)."""

from collections.abc import Sequence

from gpurt.graph.dims import ceil_div, divides, static
from gpurt.kernels_cuda.elementwise.epilogue import make_epilogue
from gpurt.kernels_cuda.launch.indexer import VECTOR_BYTES
from gpurt.kernels_cuda.launch.launcher import ConfigValue
from gpurt.kernels_cuda.launch.site import Site
from gpurt.plan.steps import Argument, Launch
from gpurt.plan.tensors import CHANNEL_MULTIPLE, TO_CHANNELS_LAST, Tensor

TAPS = {"nearest": 1, "linear": 2, "cubic": 4}  # The pixels along each axis that make up a sample.
_THREADS = 128


def _is_slice_of_channels(x: Tensor) -> bool:
    """Whether each pixel lies as in a channels-last tensor, however far apart they are."""
    batch, channel, line, pixel = x.strides
    is_aligned = all(divides(CHANNEL_MULTIPLE, each) for each in (x.offset, batch, line, pixel))
    return is_aligned and channel == 1 and isinstance(pixel, int) and x.shape[1] + x.padding == x.padded_channels


def image_launches(
    site: Site,
    file: str,
    function: str,
    arguments: Sequence[Argument],
    *,
    scattered: bool = False,
    **config: ConfigValue,
) -> list[Launch]:
    """Input 0 and the output have the same channels, and a rank of up to 4.

    `scattered` reads coalesce only along channels, so they keep an input's channels-last layout in the output.
    """
    channels_last = site.prefers_channels_last() or (
        scattered and isinstance(site.shape()[1], int) and site.input().is_channels_last
    )
    out = site.output(channels_last=channels_last, strided=True)
    if channels_last:
        is_slice = _is_slice_of_channels(site.input())
        x = site.input() if is_slice else site.channels_last()
        pixel_stride = static(x.strides[3] if is_slice else x.padded_channels)
        vec_size = VECTOR_BYTES // x.dtype.itemsize
        channel_vectors = static(x.padded_channels) // vec_size
        epilogue = make_epilogue(site.formula, out, TO_CHANNELS_LAST, vec_size)
        vectors = epilogue.rows * channel_vectors
    else:
        x, channel_vectors, pixel_stride, vectors = site.input(), 0, 0, out.size
        epilogue = make_epilogue(site.formula, out, range(out.rank), 1)
    missing = 4 - x.rank
    sizes, out_sizes = ((1,) * missing + each.shape for each in (x, out))
    image = (x, *(0,) * missing, *x.strides, *sizes[1:], *out_sizes[2:], vectors)
    source = epilogue.kernel(
        file,
        function,
        T=x.dtype,
        threads=_THREADS,
        channel_vectors=channel_vectors,
        pixel_stride=pixel_stride,
        **config,
    )
    return [Launch(source, ceil_div(vectors, _THREADS), _THREADS, (*image, *epilogue.arguments, *arguments))]
