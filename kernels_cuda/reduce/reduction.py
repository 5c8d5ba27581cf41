"""Reduce ops, ArgMax, ArgMin and global pooling."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpurt.graph.dims import Dim, at_most, divides, less, maximum, minimum, static
from gpurt.graph.facts import BOOL, FLOAT32, FLOATS, Operation, facts
from gpurt.graph.shape_rules.reductions import REDUCTIONS, reduced_axes
from gpurt.kernels_cuda.elementwise.epilogue import make_epilogue, storage_order
from gpurt.kernels_cuda.launch.indexer import Indexer
from gpurt.kernels_cuda.launch.launcher import C_TYPES, TypeName, kernel, launcher, literal
from gpurt.kernels_cuda.launch.site import Site
from gpurt.kernels_cuda.launch.thread_group import WARP, ThreadGroup, power_of_two
from gpurt.plan.steps import Argument, Launch
from gpurt.plan.tensors import CHANNEL_MULTIPLE, Tensor

_THREADS = 256
_BLOCKS_PER_MULTIPROCESSOR = 4
_TERMS_WORTH_A_BLOCK = 8  # For each thread. With fewer, merging the blocks' results costs more than it saves.
_STATE_BYTES = 16
_SECTOR, _CACHE_LINE = 32, 128
_FEW = 64  # So many terms of a sum are for one warp, which needs no barrier.

_FLOAT_REDUCERS = ("ReduceL2", "ReduceLogSum", "ReduceLogSumExp")
_REDUCERS = {
    **{name: name for name in _FLOAT_REDUCERS},
    **{name: name + "<{number}>" for name in ("ReduceSum", "ReduceProd", "ReduceL1", "ReduceSumSquare")},
    **dict.fromkeys(("ReduceMean", "GlobalAveragePool"), "ReduceMean<{number}>"),
    **dict.fromkeys(("ReduceMax", "GlobalMaxPool"), "Extreme<{number}, true, {lowest}>"),
    "ReduceMin": "Extreme<{number}, false, {highest}>",
    "ArgMax": "ArgExtreme<{number}, true, {last}>",
    "ArgMin": "ArgExtreme<{number}, false, {last}>",
}


def _number(dtype: np.dtype) -> str:
    return "i64" if dtype.kind in "biu" else "double" if dtype == np.float64 else "float"


def _thread_groups(vectors: Dim, spacing: int, sector: int) -> list[tuple[ThreadGroup, Dim]]:
    """Each thread group that may be needed, and when. `sector` is the least spacing that wastes no bytes."""
    most = _THREADS // spacing
    if isinstance(vectors, int):
        size = min(power_of_two(-(-vectors // 4)), most)
        return [(ThreadGroup(size, min(spacing, max(WARP // size, sector)) if vectors <= _FEW else spacing), 1)]
    if spacing == 1:
        return [(ThreadGroup(WARP), at_most(vectors, 2 * _THREADS)), (ThreadGroup(most), less(2 * _THREADS, vectors))]
    if sector > 2:
        return [(ThreadGroup(most, spacing), 1)]
    return [(ThreadGroup(WARP // 2, 2), at_most(vectors, _FEW)), (ThreadGroup(most, spacing), less(_FEW, vectors))]


def _reduce(site: Site, reducer: str, out_type: str, x: Tensor, axes: Sequence[int], out: Tensor) -> list[Launch]:
    """`out` has the rank of `x`. It may have padding only if both are channels-last, and the channels are kept."""
    shape, channels, stored_channels = list(x.shape), 0, 0
    if out.padding != 0:
        channels, stored_channels = static(x.shape[1]), static(x.padded_channels)
        shape[1] = stored_channels
    order = storage_order(x)
    kept = Indexer.over(shape, x.strides, out.strides, axes=[axis for axis in order if axis not in axes])
    reduced = Indexer.over(shape, x.strides, axes=[axis for axis in order if axis in axes])
    itemsize, steps = x.dtype.itemsize, [x.offset]
    if site.prologue is not None:  # No vector may straddle two of its rows.
        steps.append(make_epilogue(site.prologue, x, order, long_rows=True).stored_columns)
    if kept.strides[0][-1] == 1:
        vec_size = width = kept.vec_size(itemsize, (0, 1), (*steps, *reduced.strides[0]))
        kept = kept.vectorized(vec_size)
        spacing = min(_CACHE_LINE // (vec_size * itemsize), WARP)
        if isinstance(side_by_side := kept.sizes[-1], int):
            spacing = min(spacing, power_of_two(side_by_side))
    else:
        vec_size, width, spacing = reduced.vec_size(itemsize, (0,), (*steps, *kept.strides[0])), 1, 1
        reduced = reduced.vectorized(vec_size)
    generated, terms, source_arguments = "", f"StoredTerms<{C_TYPES[x.dtype]}, {vec_size}>", list[Argument]([x])
    if site.prologue is not None:
        prologue = make_epilogue(site.prologue, x, order, vec_size, long_rows=True)
        generated, terms = prologue.source, "ComputedTerms<GeneratedEpilogue>"
        source_arguments = list(prologue.unstored_arguments)

    launches: list[Launch] = []
    most_blocks = _BLOCKS_PER_MULTIPROCESSOR * site.target.multiprocessors
    for group, when in _thread_groups(reduced.count, spacing, _SECTOR // (vec_size * itemsize)):
        blocks = group.blocks(kept.count)
        splits: Dim = 1
        if group.threads == _THREADS:
            worthwhile = reduced.count // (group.size * _TERMS_WORTH_A_BLOCK)
            splits = maximum(minimum(most_blocks // maximum(blocks, 1), worthwhile), 1)
        scratch = arrivals = None
        if splits != 1:
            states = less(1, splits) * splits * blocks * group.per_block * width
            scratch = Tensor.new(np.dtype(np.uint8), (states * _STATE_BYTES,))
            arrivals = site.workspace("reduction arrivals", np.dtype(np.uint32), most_blocks)
        source = kernel(
            "reduce/reduction.cu",
            "reduce",
            generated,
            Terms=TypeName(terms),
            Number=TypeName(_number(x.dtype)),
            Out=TypeName(out_type),
            Reducer=TypeName(reducer),
            kept_rank=kept.rank,
            reduced_rank=reduced.rank,
            vec_size=vec_size,
            width=width,
            splits=splits != 1,
            state_bytes=_STATE_BYTES,
            channels=channels,
            stored_channels=stored_channels,
            **group.config,
        )
        arguments = (*source_arguments, out, *kept.arguments, kept.count, *reduced.arguments, reduced.count)
        for across, threads, fits in group.grids(kept.count, site.target.multiprocessors):
            launch = Launch(source, (across, splits), threads, (*arguments, scratch, arrivals), when=when * fits)
            launches.append(replace(launch, is_alternative=bool(launches)))
    return launches


def _collapsed(x: Tensor, axes: Sequence[int]) -> list[Dim]:
    return [1 if axis in axes else size for axis, size in enumerate(x.shape)]


def moments(site: Site, x: Tensor, axes: Sequence[int]) -> tuple[Tensor, list[Launch]]:
    """The mean and the variance, along a new last axis. The reduced axes stay, with size 1."""
    pairs = Tensor.new(np.dtype(np.uint64), _collapsed(x, axes))
    floats = replace(pairs, dtype=FLOAT32).view((*pairs.shape, 2), (*(2 * stride for stride in pairs.strides), 1))
    return floats, _reduce(site, "Welford", "Vector<float, 2>", x, axes, pairs)


def _declines(operation: Operation) -> str | None:
    dtype = operation.dtype()
    if dtype == np.uint64 or (operation.op_type in _FLOAT_REDUCERS and dtype not in FLOATS):
        return f"its kernel does not take {dtype}"
    return None


def _takes_prologue(operation: Operation) -> bool:
    """Not of an image with padding, which the kernel would read as terms."""
    return not facts(operation.value(0)).channels_last or divides(CHANNEL_MULTIPLE, operation.shape()[1])


@launcher(
    *REDUCTIONS,
    "ArgMax",
    "ArgMin",
    "GlobalAveragePool",
    "GlobalMaxPool",
    declines=_declines,
    takes_prologue=_takes_prologue,
)
def reduction(site: Site) -> list[Launch]:
    x, axes = site.input() if site.prologue is None else site.computed_input()[1], reduced_axes(site)
    limits = np.iinfo(x.dtype) if x.dtype.kind in "iu" else None
    reducer = _REDUCERS[site.op_type].format(
        number=_number(x.dtype),
        lowest=literal(limits.min if limits else 0),
        highest=literal(limits.max if limits else int(x.dtype == BOOL)),
        last=literal(bool(site.attribute("select_last_index"))),
    )
    keeps_pixels = x.is_channels_last and 1 not in axes and len(site.output_shape()) == x.rank
    out = site.output(channels_last=keeps_pixels and site.prefers_channels_last())
    if out.rank < x.rank:
        out = site.reshaped(out, tuple(_collapsed(x, axes)))
    return _reduce(site, reducer, C_TYPES[out.dtype], x, axes, out)
