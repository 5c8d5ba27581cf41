"""DFT and STFT. An STFT's frames are a view of its signal."""

from gpurt.graph.dims import Dim, less, minimum
from gpurt.graph.facts import FLOAT32, Operation
from gpurt.graph.shape_rules.spectra import frame_length, transform_length, transformed_axis
from gpurt.kernels_cuda.launch.indexer import Indexer
from gpurt.kernels_cuda.launch.launcher import kernel, launcher, needs_floats
from gpurt.kernels_cuda.launch.site import Site
from gpurt.kernels_cuda.launch.thread_group import WARP, power_of_two
from gpurt.plan.steps import Launch
from gpurt.plan.tensors import Tensor

_LARGEST_RADIX = 61  # A stage of radix r costs r products for each element.
_LONGEST_SHARED = 2048  # Two copies and the roots of unity take 48 KiB.
_MOST_THREADS = 512


def _parts(operation: Operation) -> Dim:
    """PyTorch exports a real signal for an STFT with no axis for its parts."""
    return 1 if operation.op_type == "STFT" and operation.rank() == 2 else operation.shape()[-1]


def _declines(operation: Operation) -> str | None:
    if _parts(operation) not in (1, 2):
        return "its last axis is not known to be of size 1 or 2"
    onesided = operation.attribute("onesided", operation.op_type == "STFT")
    if onesided and _parts(operation) == 2 and not operation.attribute("inverse"):
        return "half of a complex signal's spectrum is not defined"
    if operation.op_type == "STFT" and operation.has(2) and operation.dtype(2) != operation.dtype():
        return "its kernel does not take this mix of types"
    return needs_floats(operation)


def _padded_length(length: int) -> int:
    rest = max(length, 1)
    for factor in range(2, _LARGEST_RADIX + 1):
        while rest % factor == 0:
            rest //= factor
    return length if rest == 1 else power_of_two(2 * length - 1)


def _launch(site: Site, x: Tensor, axis: int, length: Dim, window: Tensor | None = None) -> list[Launch]:
    site.require(less(length, 2**29), "a length under 2^29")
    out = site.output(channels_last=False)
    indexer = Indexer.over(x.shape, x.strides, out.strides, axes=[each for each in range(x.rank - 1) if each != axis])
    padded = _padded_length(length) if isinstance(length, int) else 4 * length
    shared_length = length if isinstance(length, int) and padded == length <= _LONGEST_SHARED else 0
    threads = min(max(power_of_two(shared_length // 4), WARP), _MOST_THREADS) if shared_length else _MOST_THREADS
    # A block works out its roots of unity once, for all of its signals.
    blocks = minimum(indexer.count, (8 if shared_length else 2) * site.target.multiprocessors)
    scratch = None if shared_length else Tensor.new(FLOAT32, (blocks, 4 * padded, 2))
    source = kernel(
        "spectra/fourier.cu",
        "fourier",
        T=x.dtype,
        threads=threads,
        rank=indexer.rank,
        shared_length=shared_length,
        largest_radix=_LARGEST_RADIX,
        is_complex=x.shape[-1] == 2,
        inverse=bool(site.attribute("inverse")),
        onesided=bool(site.attribute("onesided")),
    )
    sizes = (indexer.count, x.shape[axis], length, out.shape[axis])
    steps = (x.strides[axis], x.strides[-1], 0 if window is None else window.strides[0], out.strides[axis])
    return [Launch(source, blocks, threads, (x, window, out, *indexer.arguments, *sizes, *steps, scratch, 4 * padded))]


@launcher("DFT", declines=_declines)
def dft(site: Site) -> list[Launch]:
    return _launch(site, site.input(), transformed_axis(site), transform_length(site))


@launcher("STFT", declines=_declines)
def stft(site: Site) -> list[Launch]:
    x, (hop,), length = site.input(), site.sizes(1), frame_length(site)
    strides = (x.strides[0], x.strides[1] * hop, x.strides[1], x.strides[-1])
    frames = x.view((*site.output_shape()[:2], length, _parts(site)), strides)
    return _launch(site, frames, 2, length, site.optional(2))
