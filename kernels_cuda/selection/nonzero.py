"""NonZero of booleans, into a column for every element. Its second output counts the columns in use."""

from gpurt.graph.dims import ceil_div, less, maximum
from gpurt.graph.facts import INT64
from gpurt.kernels_cuda.launch.launcher import kernel, launcher
from gpurt.kernels_cuda.launch.site import Site
from gpurt.plan.steps import Launch
from gpurt.plan.tensors import Tensor

_FILE = "selection/nonzero.cu"
_THREADS = 256
_STRIDE = 16 * _THREADS  # The flags that a block reads at once.
_MOST_TILES = 1024  # Each block adds up the counts of all before it.


@launcher("NonZero")
def nonzero(site: Site) -> list[Launch]:
    flags, out, count = site.dense(), site.output(channels_last=False), site.output(1)
    # Up to a few strides, one block is quicker than a second launch.
    strides = maximum(ceil_div(flags.size, _STRIDE * _MOST_TILES), 1 + 3 * less(flags.size, 4 * _STRIDE + 1))
    tiles = maximum(ceil_div(flags.size, strides * _STRIDE), 1)
    shared = (flags, flags.size, strides * _STRIDE, Tensor.new(INT64, (tiles,)))
    counting = Launch(kernel(_FILE, "count_flags", threads=_THREADS), tiles, _THREADS, shared, when=less(1, tiles))
    source = kernel(_FILE, "list_flags", threads=_THREADS, rank=flags.rank)
    listing = Launch(source, tiles, _THREADS, (*shared, out, count, *flags.shape))
    return [listing] if counting.when == 0 else [counting, listing]
