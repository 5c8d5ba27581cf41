"""TopK, for a k that shared memory can sort."""

import numpy as np

from gpurt.graph.dims import bounds, less
from gpurt.graph.facts import FLOATS, Operation
from gpurt.kernels_cuda.launch.indexer import Indexer
from gpurt.kernels_cuda.launch.launcher import kernel, launcher
from gpurt.kernels_cuda.launch.site import Site
from gpurt.kernels_cuda.launch.thread_group import MAX_THREADS, WARP, power_of_two
from gpurt.plan.steps import Launch
from gpurt.plan.tensors import dense_strides

_MOST_KEYS = 4096
_ELEMENTS_PER_THREAD = 8


def _largest_k(operation: Operation) -> float:
    return min(bounds(shape[operation.axis(-1)])[1] for shape in (operation.shape(), operation.output_shape()))


def _declines(operation: Operation) -> str | None:
    if operation.dtype() not in FLOATS and not np.can_cast(operation.dtype(), np.int32):
        return f"its kernel does not take {operation.dtype()}"
    return f"its k may be more than {_MOST_KEYS}" if _largest_k(operation) > _MOST_KEYS else None


@launcher("TopK", declines=_declines)
def top_k(site: Site) -> list[Launch]:
    x, axis, shape = site.input(), site.axis(-1), site.output_shape()
    columns, k, out_strides = x.shape[axis], shape[axis], dense_strides(shape)
    site.require(less(columns, 2**32), "fewer than 2^32 elements to choose from")
    outputs = [site.output(index, channels_last=False) if site.needs_output(index) else None for index in (0, 1)]
    indexer = Indexer.over(x.shape, x.strides, out_strides, axes=[each for each in range(x.rank) if each != axis])
    longest = int(min(bounds(columns)[1], MAX_THREADS * _ELEMENTS_PER_THREAD))
    threads = max(power_of_two(longest // _ELEMENTS_PER_THREAD), WARP)
    source = kernel(
        "reduce/top_k.cu",
        "top_k",
        T=x.dtype,
        threads=threads,
        rank=indexer.rank,
        capacity=power_of_two(int(_largest_k(site))),
        largest=bool(site.attribute("largest", 1)),
    )
    arguments = (x, *outputs, *indexer.arguments, columns, k, x.strides[axis], out_strides[axis])
    return [Launch(source, indexer.count * less(0, k), threads, arguments)]
