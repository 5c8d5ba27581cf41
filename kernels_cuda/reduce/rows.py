"""Launches for kernels that make several passes along one axis, as softmax and layer norm do (see rows.cuh)."""

from dataclasses import dataclass

from gpurt.graph.dims import Dim, at_most, less
from gpurt.kernels_cuda.elementwise.epilogue import make_writer, storage_order
from gpurt.kernels_cuda.elementwise.formula import Formula
from gpurt.kernels_cuda.launch.indexer import Walk, widest_lanes
from gpurt.kernels_cuda.launch.launcher import TypeName, kernel
from gpurt.kernels_cuda.launch.thread_group import MAX_THREADS, WARP, Team, power_of_two
from gpurt.plan.steps import Launch
from gpurt.plan.tensors import Tensor

_MOST_HELD = 32  # Floats in one thread: half of the registers that it has in the largest block.


@dataclass(frozen=True)
class _Tier:
    team: Team
    runs: int  # The vectors that each member keeps in registers.
    overflows: bool  # Whether a row may be longer than the team can hold.
    when: Dim = 1


def _fitted(team: Team, vectors: int, lanes: int) -> _Tier:
    runs = max(-(-vectors // team.members), 1)
    return _Tier(team, min(runs, _MOST_HELD // lanes), overflows=runs * lanes > _MOST_HELD)


def _tiers_along(vectors: Dim, lanes: int) -> list[_Tier]:
    """For rows that are contiguous."""
    if isinstance(vectors, int):
        runs = 4 if lanes >= 4 else 8
        members = max(min(power_of_two(vectors), WARP), power_of_two(-(-vectors // runs)))
        return [_fitted(Team(min(members, MAX_THREADS)), vectors, lanes)]
    runs = 16 // lanes
    short, medium = 4 * runs, WARP * runs
    return [
        _Tier(Team(8), runs // 2, False, at_most(vectors, short)),
        _Tier(Team(WARP), runs, False, less(short, vectors) * at_most(vectors, medium)),
        _Tier(Team(256), runs, True, less(medium, vectors)),
    ]


def _tier_across(columns: Dim) -> _Tier:
    """For rows that lie side by side."""
    if not isinstance(columns, int):
        return _Tier(Team(16, spacing=16), 8, overflows=True)
    members = min(power_of_two(-(-columns // 16)), WARP)
    return _fitted(Team(members, spacing=16), columns, 1)


def row_launches(
    file: str, function: str, x: Tensor, axis: int, formula: Formula, out: Tensor, **config: bool | float
) -> list[Launch]:
    """If `out` has padding, it must follow `axis`."""
    outer = [each for each in storage_order(x) if each != axis]
    walk, columns, step = Walk.over(x.shape, x.strides, axes=outer), x.shape[axis], x.strides[axis]
    contiguous = step == 1
    lanes = widest_lanes(x.dtype.itemsize, (columns, x.offset, *walk.strides[0])) if contiguous else 1
    writer = make_writer(formula, out, [*outer, axis], lanes)
    launches: list[Launch] = []
    for tier in _tiers_along(columns // lanes, lanes) if contiguous else [_tier_across(columns)]:
        source = kernel(
            file,
            function,
            writer.source,
            Writer=TypeName("GeneratedWriter"),
            T=x.dtype,
            rank=walk.rank,
            runs=tier.runs,
            overflows=tier.overflows,
            contiguous=contiguous,
            padded=out.padding != 0,
            **tier.team.config,
            **config,
        )
        arguments = (x, *walk.arguments, walk.count, columns, step, *writer.arguments)
        blocks, threads = tier.team.blocks(walk.count), tier.team.threads
        launches.append(Launch(source, blocks, threads, arguments, when=tier.when, is_alternative=bool(launches)))
    return launches
