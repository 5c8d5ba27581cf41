"""Launches for kernels that make several passes along one axis, as softmax and layer norm do (see rows.cuh)."""

from dataclasses import dataclass

from gpurt.graph.dims import Dim, at_most, less
from gpurt.graph.facts import Operation
from gpurt.kernels_cuda.elementwise.epilogue import make_epilogue, storage_order
from gpurt.kernels_cuda.elementwise.formula import Formula
from gpurt.kernels_cuda.launch.indexer import widest_vec_size
from gpurt.kernels_cuda.launch.launcher import TypeName
from gpurt.kernels_cuda.launch.site import Site
from gpurt.kernels_cuda.launch.thread_group import MAX_THREADS, WARP, ThreadGroup, power_of_two
from gpurt.plan.steps import Launch
from gpurt.plan.tensors import Tensor

_MAX_CACHED = 32  # Floats in one thread: half of the registers that it has in the largest block.
_LONGEST_WITH_PROLOGUE = 4096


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


def takes_prologue(operation: Operation) -> bool:
    """Whether rows are short enough for a thread to have a prologue's operands in registers too."""
    columns = operation.shape()[operation.axis(-1)]
    return not isinstance(columns, int) or columns <= _LONGEST_WITH_PROLOGUE


def row_launches(
    site: Site,
    file: str,
    function: str,
    source: tuple[Formula, Tensor],
    axis: int,
    formula: Formula,
    out: Tensor,
    **config: bool | float,
) -> list[Launch]:
    """`source` is as `Site.computed_input` gives it. If `out` has padding, it must follow `axis`."""
    x = source[1]
    outer = [each for each in storage_order(x) if each != axis]
    columns, contiguous = x.shape[axis], x.strides[axis] == 1
    offsets = (x.offset, *(x.strides[each] for each in outer))
    vec_size = widest_vec_size(x.dtype.itemsize, (columns, *offsets)) if contiguous else 1
    prologue, epilogue = (make_epilogue(*each, [*outer, axis], vec_size) for each in (source, (formula, out)))
    arguments = (*prologue.unstored_arguments, prologue.rows, columns, *epilogue.arguments)
    launches: list[Launch] = []
    for variant in _contiguous_variants(columns // vec_size, vec_size) if contiguous else [_strided_variant(columns)]:
        kernel = epilogue.kernel(
            file,
            function,
            prologue.named("GeneratedPrologue"),
            Prologue=TypeName("GeneratedPrologue"),
            T=x.dtype,
            per_thread=variant.per_thread,
            overflows=variant.overflows,
            padded=out.padding != 0,
            **variant.group.config,
            **config,
        )
        for blocks, threads, when in variant.group.grids(prologue.rows, site.target.multiprocessors):
            launches.append(
                Launch(kernel, blocks, threads, arguments, when=when * variant.when, is_alternative=bool(launches))
            )
    return launches
