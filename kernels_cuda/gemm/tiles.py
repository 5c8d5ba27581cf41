"""Chooses a GEMM's tiles (see gemm.cuh). A large and a small one are compiled, and the size of a call picks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath

import numpy as np

from gpurt.graph.dims import Dim, at_most, bounds, ceil_div, divides, less, maximum, minimum
from gpurt.graph.facts import FLOAT32
from gpurt.kernels_cuda.elementwise.epilogue import Epilogue
from gpurt.kernels_cuda.launch.site import Site, Target
from gpurt.plan.steps import Argument, Launch
from gpurt.plan.tensors import Tensor
from gpurt.support.fast_paths import FastPath

CHUNK_BYTES = 16  # A chunk is what one cp.async moves.
_MAX_SPLITS = 8
_MIN_K_BLOCKS_PER_SPLIT = 4  # With fewer, the split-K reduction costs more than it saves.
_LARGE_K_BYTES = 1024  # Of a row. From here on arithmetic, not memory, bounds a GEMM.
_SWIZZLE_PERIOD = 1024  # What aligning the stages for wgmma may skip.


@dataclass(frozen=True)
class GemmProblem:
    """The kernel is named after its file. `arguments` fill its `Problem` struct."""

    file: str
    config: Mapping[str, bool | int]
    arguments: Sequence[Argument]
    dtype: np.dtype
    batches: Dim
    m: Dim
    n: Dim
    k: Dim
    packed_b: bool = False


@dataclass(frozen=True)
class Tile:
    """A thread block's tile of the output, and how its warps divide it."""

    m: int
    n: int
    warps_m: int
    warps_n: int
    stages: int
    resident_blocks: int = 1  # The launch bounds' minimum of blocks for each multiprocessor.
    warpgroups: bool = False  # Whether it multiplies with wgmma.

    def count(self, problem: GemmProblem) -> Dim:
        return problem.batches * ceil_div(problem.m, self.m) * ceil_div(problem.n, self.n)


def chunk_elements(dtype: np.dtype) -> int:
    return CHUNK_BYTES // dtype.itemsize


def moves_in_chunks(tensor: Tensor) -> bool:
    """Whether each of its rows is contiguous, aligned and a whole number of chunks."""
    outer = (stride for size, stride in zip(tensor.shape[:-1], tensor.strides, strict=False) if size != 1)
    sizes = (tensor.shape[-1], tensor.offset, *outer)
    return tensor.strides[-1] == 1 and all(divides(chunk_elements(tensor.dtype), size) for size in sizes)


def on_hopper_with(target: Target, path: FastPath) -> bool:
    return path in target.fast_paths


def _uses_tensor_cores(problem: GemmProblem, target: Target) -> bool:
    return problem.dtype != FLOAT32 or target.allows_tf32


def _suits_warpgroups(problem: GemmProblem, target: Target) -> bool:
    """wgmma would cut float32 down to tf32, where `mma`'s operands are rounded."""
    has_full_k_blocks = chunks_per_k_block(problem.k, problem.dtype) == 8
    return on_hopper_with(target, FastPath.WGMMA) and problem.dtype != FLOAT32 and has_full_k_blocks


def _large_tile(problem: GemmProblem, target: Target) -> Tile:
    n, width = problem.n, 128
    if isinstance(n, int):  # Each further tile along N reads a again, which costs about as much as 32 columns.
        width = min((128, 96, 64, 32), key=lambda each: -(-n // each) * (each + 32))
    if _suits_warpgroups(problem, target):  # One block multiplies while the other waits at its barrier, or stores.
        return Tile(128, width, 8, 1, stages=3, resident_blocks=2, warpgroups=True)
    if width < 128:
        return Tile(128, width, 4, 1, stages=3)
    has_large_k = bounds(problem.k)[1] * problem.dtype.itemsize >= _LARGE_K_BYTES
    # Four large warps read shared memory least. Eight smaller ones hide the epilogue's latency better.
    warps_n = 2 if _uses_tensor_cores(problem, target) and has_large_k else 4
    return Tile(128, 128, 2, warps_n, stages=3, resident_blocks=2)


def _small_tile(problem: GemmProblem) -> Tile:
    return Tile(64, 32, 4, 1, stages=4) if bounds(problem.n)[1] <= 32 else Tile(64, 64, 2, 2, stages=4)


def chunks_per_k_block(k: Dim, dtype: np.dtype) -> int:
    """A K block is 128 bytes, or 64 where much of that would be padding."""
    if not isinstance(k, int):
        return 8
    chunks = k // chunk_elements(dtype)
    return 4 if chunks < 32 and 0 < chunks % 8 <= 4 else 8


def choose_tiles(problem: GemmProblem, target: Target, k_blocks: Dim) -> list[tuple[Tile, Dim, Dim]]:
    """Each tile, with the condition under which it runs and its count of split-K blocks."""
    large, small = _large_tile(problem, target), _small_tile(problem)
    leaves_gpu_idle = less(large.count(problem), target.multiprocessors)
    spare = target.multiprocessors // maximum(small.count(problem), 1)
    splits = maximum(minimum(minimum(spare, k_blocks // _MIN_K_BLOCKS_PER_SPLIT), _MAX_SPLITS), 1)
    return [(small, leaves_gpu_idle, splits), (large, 1 - leaves_gpu_idle, 1)]


def launch_gemm(site: Site, problem: GemmProblem, epilogue: Epilogue) -> list[Launch]:
    target = site.target
    site.require(at_most(problem.k, 2**30 - 1), "fewer than 2^30 terms in each sum")
    chunks = chunks_per_k_block(problem.k, problem.dtype)
    k_blocks = ceil_div(problem.k, chunks * chunk_elements(problem.dtype))
    launches: list[Launch] = []
    for tile, when, splits in choose_tiles(problem, target, k_blocks):
        if when == 0:
            continue
        stage_bytes = (tile.m + tile.n) * chunks * CHUNK_BYTES
        stages = min(tile.stages, target.max_shared_bytes // stage_bytes) if target.capability >= (8, 0) else 2
        source = epilogue.kernel(
            problem.file,
            PurePath(problem.file).stem,
            T=problem.dtype,
            tensor_cores=_uses_tensor_cores(problem, target),
            warpgroups=tile.warpgroups,
            packed_b=problem.packed_b,
            is_batched=problem.batches != 1,
            split_k=splits != 1,
            block_m=tile.m,
            block_n=tile.n,
            warps_m=tile.warps_m,
            warps_n=tile.warps_n,
            resident_blocks=tile.resident_blocks,
            chunks=chunks,
            stages=stages,
            **problem.config,
        )
        workspace: list[Argument] = [None, None]
        if splits != 1:
            # A split launch has at most one block for each multiprocessor.
            partials = target.multiprocessors * max(tile.m * tile.n, 64 * 64)
            workspace[0] = site.workspace("split-K partials", FLOAT32, partials)
            workspace[1] = site.workspace("split-K arrivals", np.dtype(np.uint32), target.multiprocessors)
        grid, threads = (tile.count(problem), splits), 32 * tile.warps_m * tile.warps_n
        arguments = (*problem.arguments, *epilogue.arguments, *workspace)
        shared_bytes = int(min(stages, bounds(k_blocks)[1])) * stage_bytes + tile.warpgroups * _SWIZZLE_PERIOD
        launches.append(Launch(source, grid, threads, arguments, shared_bytes, when, is_alternative=bool(launches)))
    return launches
