"""Chooses the tiles of a product (see gemm.cuh). Each gets a large and a small one, and the size picks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath

import numpy as np

from gpurt.graph.dims import Dim, at_most, bounds, ceil_div, less, maximum, minimum
from gpurt.graph.facts import FLOAT32
from gpurt.kernels_cuda.elementwise.epilogue import Writer
from gpurt.kernels_cuda.launch.launcher import TypeName, kernel
from gpurt.kernels_cuda.launch.site import Site, Target
from gpurt.plan.steps import Argument, Launch
from gpurt.support.experiments import Experiment

RUN = 8  # The columns that a thread stores at once.
CHUNK_BYTES = 16
_MOST_SPLITS = 8
_FEWEST_STEPS_PER_SPLIT = 4  # With fewer, adding up the parts costs more than it saves.
_DEEP_BYTES = 1024  # Of a row. From here on arithmetic, not memory, bounds a product.
_SWIZZLE_PERIOD = 1024  # What aligning the stages for wgmma may skip.
_LARGEST_INDEX = 2**31 - 1


@dataclass(frozen=True)
class Product:
    """The kernel has its file's name, and takes `arguments` as its problem."""

    file: str
    config: Mapping[str, bool | int]
    arguments: Sequence[Argument]
    dtype: np.dtype
    batches: Dim
    rows: Dim
    columns: Dim
    depth: Dim
    has_staged_b: bool = False


@dataclass(frozen=True)
class Tile:
    rows: int
    columns: int
    warps_down: int
    warps_across: int
    stages: int
    resident_blocks: int = 1  # What the compiler must leave registers for.
    warpgroups: bool = False  # Whether it multiplies with wgmma.

    def count(self, product: Product) -> Dim:
        return product.batches * ceil_div(product.rows, self.rows) * ceil_div(product.columns, self.columns)


def chunk_elements(dtype: np.dtype) -> int:
    return CHUNK_BYTES // dtype.itemsize


def on_hopper_with(target: Target, experiment: Experiment) -> bool:
    return target.capability == (9, 0) and experiment in target.experiments


def _uses_tensor_cores(product: Product, target: Target) -> bool:
    return product.dtype != FLOAT32 or target.allows_tf32


def _suits_warpgroups(product: Product, target: Target) -> bool:
    """wgmma would cut float32 down to tf32, where `mma`'s operands are rounded."""
    has_whole_steps = chunks_per_step(product.depth, product.dtype) == 8
    return on_hopper_with(target, Experiment.WGMMA) and product.dtype != FLOAT32 and has_whole_steps


def _large_tile(product: Product, target: Target) -> Tile:
    columns, width = product.columns, 128
    if isinstance(columns, int):  # Each further tile across reads a again, which costs about as much as 32 columns.
        width = min((128, 96, 64, 32), key=lambda each: -(-columns // each) * (each + 32))
    if _suits_warpgroups(product, target):  # One block multiplies while the other waits at its barrier, or stores.
        return Tile(128, width, 8, 1, stages=3, resident_blocks=2, warpgroups=True)
    if width < 128:
        return Tile(128, width, 4, 1, stages=3)
    is_deep = bounds(product.depth)[1] * product.dtype.itemsize >= _DEEP_BYTES
    # Four large warps read shared memory least. Eight smaller ones hide the epilogue's latency better.
    return Tile(128, 128, 2, 2 if _uses_tensor_cores(product, target) and is_deep else 4, stages=3, resident_blocks=2)


def _small_tile(product: Product) -> Tile:
    return Tile(64, 32, 4, 1, stages=4) if bounds(product.columns)[1] <= 32 else Tile(64, 64, 2, 2, stages=4)


def chunks_per_step(depth: Dim, dtype: np.dtype) -> int:
    """Half steps, where whole ones would be much padding."""
    if not isinstance(depth, int):
        return 8
    chunks = depth // chunk_elements(dtype)
    return 4 if chunks < 32 and 0 < chunks % 8 <= 4 else 8


def choose_tiles(product: Product, target: Target, steps: Dim) -> list[tuple[Tile, Dim, Dim]]:
    """Each tile, with the condition under which it runs and the count of blocks that share its depth."""
    large, small = _large_tile(product, target), _small_tile(product)
    leaves_gpu_idle = less(large.count(product), target.multiprocessors)
    spare = target.multiprocessors // maximum(small.count(product), 1)
    splits = maximum(minimum(minimum(spare, steps // _FEWEST_STEPS_PER_SPLIT), _MOST_SPLITS), 1)
    return [(small, leaves_gpu_idle, splits), (large, 1 - leaves_gpu_idle, 1)]


def launch_product(site: Site, product: Product, writer: Writer) -> list[Launch]:
    target = site.target
    site.require(at_most(product.depth, _LARGEST_INDEX // 2), "fewer than 2^30 terms in each sum")
    chunks = chunks_per_step(product.depth, product.dtype)
    steps = ceil_div(product.depth, chunks * chunk_elements(product.dtype))
    launches: list[Launch] = []
    for tile, when, parts in choose_tiles(product, target, steps):
        if when == 0:
            continue
        stage_bytes = (tile.rows + tile.columns) * chunks * CHUNK_BYTES
        stages = min(tile.stages, target.max_shared_bytes // stage_bytes) if target.capability >= (8, 0) else 2
        source = kernel(
            product.file,
            PurePath(product.file).stem,
            writer.source,
            Writer=TypeName("GeneratedWriter"),
            T=product.dtype,
            tensor_cores=_uses_tensor_cores(product, target),
            warpgroups=tile.warpgroups,
            staged_b=product.has_staged_b,
            is_batched=product.batches != 1,
            may_split=parts != 1,
            tile_rows=tile.rows,
            tile_columns=tile.columns,
            warps_down=tile.warps_down,
            warps_across=tile.warps_across,
            resident_blocks=tile.resident_blocks,
            chunks=chunks,
            stages=stages,
            **product.config,
        )
        scratch: list[Argument] = [None, None]
        if parts != 1:
            # A split launch has at most one block for each multiprocessor.
            partials = target.multiprocessors * max(tile.rows * tile.columns, 64 * 64)
            scratch[0] = site.workspace("partial products", FLOAT32, partials)
            scratch[1] = site.workspace("arrivals at a tile", np.dtype(np.uint32), target.multiprocessors)
        launches.append(
            Launch(
                source,
                (tile.count(product), parts),
                32 * tile.warps_down * tile.warps_across,
                (*product.arguments, *writer.arguments, *scratch),
                shared_bytes=int(min(stages, bounds(steps)[1])) * stage_bytes + tile.warpgroups * _SWIZZLE_PERIOD,
                when=when,
                is_alternative=bool(launches),
            )
        )
    return launches
