"""TopK: a selection where shared memory can sort k keys, and otherwise a merge sort.

A third input is the count of a padded axis.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from gpurt.graph.dims import Dim, at_most, bounds, ceil_div, less
from gpurt.kernels_cuda.launch.indexer import Indexer
from gpurt.kernels_cuda.launch.launcher import ConfigValue, kernel, launcher
from gpurt.kernels_cuda.launch.site import Site
from gpurt.kernels_cuda.launch.thread_group import MAX_THREADS, WARP, power_of_two
from gpurt.plan.steps import Argument, Launch
from gpurt.plan.tensors import Tensor, dense_strides

_FILE = "reduce/top_k.cu"
_MOST_KEYS = 4096
_ELEMENTS_PER_THREAD = 8
_MOST_COLUMNS = 2**32
_THREADS, _RUN, _WAYS = 256, 1024, 16  # Of the merge sort.


@launcher("TopK")
def top_k(site: Site) -> list[Launch]:
    x, axis, shape = site.input(), site.axis(-1), site.output_shape()
    columns, k, out_strides = x.shape[axis], shape[axis], dense_strides(shape)
    site.require(less(columns, _MOST_COLUMNS), "fewer than 2^32 elements to choose from")
    outputs = [site.output(index, channels_last=False) if site.needs_output(index) else None for index in (0, 1)]
    indexer = Indexer.over(x.shape, x.strides, out_strides, axes=[each for each in range(x.rank) if each != axis])
    rows = (x, *outputs, *indexer.arguments, columns, k, x.strides[axis], out_strides[axis], site.optional(2))
    config: dict[str, ConfigValue] = {"T": x.dtype, "rank": indexer.rank, "largest": bool(site.attribute("largest", 1))}
    largest_k = min(bounds(columns)[1], bounds(k)[1])
    selects = 0 if x.dtype.itemsize > 4 else 1 if largest_k <= _MOST_KEYS else at_most(k, _MOST_KEYS)
    launches = []
    if selects != 0:
        longest = int(min(bounds(columns)[1], MAX_THREADS * _ELEMENTS_PER_THREAD))
        threads = max(power_of_two(longest // _ELEMENTS_PER_THREAD), WARP)
        capacity = power_of_two(int(min(largest_k, _MOST_KEYS)))
        source = kernel(_FILE, "top_k", threads=threads, capacity=capacity, **config)
        launches.append(Launch(source, indexer.count * less(0, k), threads, rows, when=selects))
    if selects != 1:
        sorting = _merge_sort(rows, indexer.count * (1 - selects), columns, k, config)
        launches += [replace(launch, is_alternative=selects != 0) for launch in sorting]
    return launches


def _merge_sort(
    rows: Sequence[Argument], count: Dim, columns: Dim, k: Dim, config: Mapping[str, ConfigValue]
) -> Iterator[Launch]:
    total = count * columns
    entries = [Tensor.new(np.dtype(np.uint64), (total, 2)) for _ in range(2)]
    source = kernel(_FILE, "sort_runs", threads=_THREADS, run=_RUN, **config)
    yield Launch(source, count * ceil_div(columns, _RUN), _THREADS, (*rows, entries[0]))
    merges: list[Dim] = []
    source = kernel(_FILE, "merge_runs", threads=_THREADS, ways=_WAYS)
    while (run := _RUN * _WAYS ** len(merges)) < min(bounds(columns)[1], _MOST_COLUMNS):
        arguments = (entries[len(merges) % 2], entries[1 - len(merges) % 2], total, columns, run, rows[-1])
        merges.append(less(run, columns))
        yield Launch(source, ceil_div(total, _THREADS), _THREADS, arguments, when=merges[-1])
    source = kernel(_FILE, "take_sorted", threads=_THREADS, **config)
    yield Launch(source, ceil_div(count * k, _THREADS), _THREADS, (*rows, *entries, sum(merges), count * k))
