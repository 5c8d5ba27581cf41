"""Launches for kernels that make several passes along one axis, as softmax and layer norm do (see rows.cuh)."""

from dataclasses import dataclass

from gpurt.graph.dims import Dim, at_most, less
from gpurt.kernels_cuda.elementwise.epilogue import make_epilogue, storage_order
from gpurt.kernels_cuda.elementwise.formula import Formula
from gpurt.kernels_cuda.launch.indexer import Indexer, widest_vec_size
from gpurt.kernels_cuda.launch.thread_group import MAX_THREADS, WARP, ThreadGroup, power_of_two
from gpurt.plan.steps import Launch
from gpurt.plan.tensors import Tensor

_MAX_CACHED = 32  # Floats in one thread: half of the registers that it has in the largest block.


@dataclass(frozen=True)
class _Variant:
    """A kernel for one range of row lengths."""

    group: ThreadGroup
    per_thread: int  # The vectors that each thread keeps in registers.
    overflows: bool  # Whether a row may be longer than the group can hold.
    when: Dim = 1


def _fitted(group: ThreadGroup, vectors: int, vec_size: int) -> _Variant:
    per_thread = max(-(-vectors // group.size), 1)
    return _Variant(group, min(per_thread, _MAX_CACHED // vec_size), overflows=per_thread * vec_size > _MAX_CACHED)


def _contiguous_variants(vectors: Dim, vec_size: int) -> list[_Variant]:
    if isinstance(vectors, int):
        per_thread = 4 if vec_size >= 4 else 8
        group_size = max(min(power_of_two(vectors), WARP), power_of_two(-(-vectors // per_thread)))
        return [_fitted(ThreadGroup(min(group_size, MAX_THREADS)), vectors, vec_size)]
    per_thread = 16 // vec_size
    short, medium = 4 * per_thread, WARP * per_thread
    return [
        _Variant(ThreadGroup(8), per_thread // 2, False, at_most(vectors, short)),
        _Variant(ThreadGroup(WARP), per_thread, False, less(short, vectors) * at_most(vectors, medium)),
        _Variant(ThreadGroup(256), per_thread, True, less(medium, vectors)),
    ]


def _strided_variant(columns: Dim) -> _Variant:
    """For rows that lie side by side."""
    if not isinstance(columns, int):
        return _Variant(ThreadGroup(16, spacing=16), 8, overflows=True)
    group_size = min(power_of_two(-(-columns // 16)), WARP)
    return _fitted(ThreadGroup(group_size, spacing=16), columns, 1)


def row_launches(
    file: str, function: str, x: Tensor, axis: int, formula: Formula, out: Tensor, **config: bool | float
) -> list[Launch]:
    """If `out` has padding, it must follow `axis`."""
    outer = [each for each in storage_order(x) if each != axis]
    indexer, columns, step = Indexer.over(x.shape, x.strides, axes=outer), x.shape[axis], x.strides[axis]
    contiguous = step == 1
    vec_size = widest_vec_size(x.dtype.itemsize, (columns, x.offset, *indexer.strides[0])) if contiguous else 1
    epilogue = make_epilogue(formula, out, [*outer, axis], vec_size)
    launches: list[Launch] = []
    for variant in _contiguous_variants(columns // vec_size, vec_size) if contiguous else [_strided_variant(columns)]:
        source = epilogue.kernel(
            file,
            function,
            T=x.dtype,
            rank=indexer.rank,
            per_thread=variant.per_thread,
            overflows=variant.overflows,
            contiguous=contiguous,
            padded=out.padding != 0,
            **variant.group.config,
            **config,
        )
        arguments = (x, *indexer.arguments, indexer.count, columns, step, *epilogue.arguments)
        blocks, threads = variant.group.blocks(indexer.count), variant.group.threads
        launches.append(Launch(source, blocks, threads, arguments, when=variant.when, is_alternative=bool(launches)))
    return launches
