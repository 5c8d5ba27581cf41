"""Chooses a GEMM's tiles. A few are compiled at load, each for ranges of the count of rows, and a call's size picks."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from gpurt.graph.dims import Dim, at_most, bounds, less
from gpurt.kernels_cuda.elementwise.epilogue import Epilogue
from gpurt.kernels_cuda.gemm.estimates import Tile, candidates, estimated_times
from gpurt.kernels_cuda.gemm.problem import GemmProblem, GemmShape
from gpurt.kernels_cuda.launch.site import Site, Target
from gpurt.plan.steps import Launch, Variant
from gpurt.plan.tensors import Lifetime, Tensor

# The counts of rows at which tiles are compared. Each stands for all above the one before it.
_ROWS = np.unique(np.ceil(2 ** np.arange(0, 14.1, 0.25))).astype(int) * 64
_MOST_TILES = 3
_TILE_WORTH = 0.03  # The mean share of the time that one more kernel to compile must save.
_RANGE_WORTH = 0.1  # The same for one more range, summed over the counts of rows in it.
_MEASURED_WEIGHT = 12  # Of a count of rows that the user tuned for, against any other.
_SURVEYED_REGRET = 2.5  # A tile that is modelled this many times as slow as the best is not worth timing.


def fit_ranges(times: np.ndarray, weights: np.ndarray) -> list[int]:
    """From each tile's time at each size to a tile for each size, with few tiles and few changes between them."""
    regret = (times / times.min(axis=0) - 1) * weights
    groups = (list(each) for count in range(_MOST_TILES) for each in combinations(range(len(times)), count + 1))
    group = min(groups, key=lambda each: regret[each].min(axis=0).mean() + _TILE_WORTH * len(each))
    paths: list[tuple[float, list[int]]] = [(0.0, []) for _ in group]
    for column in regret[group].T.tolist():
        least, best = min(paths)
        paths = [min(path, (least + _RANGE_WORTH, best)) for path in paths]
        paths = [(cost + more, [*path, tile]) for (cost, path), more, tile in zip(paths, column, group, strict=True)]
    return min(paths)[1]


@functools.lru_cache(maxsize=1024)
def _ranges(shape: GemmShape, low: float, high: float, target: Target) -> list[tuple[Tile, int | None, int | None]]:
    """Each tile runs above one count of rows, and up to another. None is no limit."""
    measured = [-(-each.rows // 64) * 64 for each in target.profile.gemms if each.shape == shape]
    largest = int(max(min(high, 2 * _ROWS[-1]), low, 1))
    rows = np.array([*(each for each in np.union1d(_ROWS, measured).astype(int) if low <= each < largest), largest])
    tiles = candidates(shape, target)
    times = estimated_times(tiles, shape, rows, target)
    if target.surveys_tiles:
        runs = times <= _SURVEYED_REGRET * times.min(axis=0)
    else:
        weights = np.where(np.isin(rows, measured), _MEASURED_WEIGHT, 1)
        runs = np.arange(len(tiles))[:, None] == fit_ranges(times, weights)
    limits = [None, *rows[:-1].tolist(), None]
    edges = np.argwhere(np.diff(runs, prepend=False, append=False)).reshape(-1, 4)
    return [(tiles[tile], limits[start], limits[stop]) for tile, start, _, stop in edges]


def choose_tiles(
    rows: Dim, shape: GemmShape, target: Target, rows_above: int | None, most_rows: int | None
) -> dict[Tile, Dim]:
    """Each tile, with the condition under which it runs."""
    (low, high), conditions = bounds(rows), dict[Tile, Dim]()
    low, high = (
        low if rows_above is None else max(low, rows_above + 1),
        high if most_rows is None else min(high, most_rows),
    )
    for tile, start, stop in _ranges(shape, low, high, target):
        above, most = start or rows_above, stop or most_rows
        has_started = 1 if above is None else less(above, rows)
        conditions[tile] = conditions.get(tile, 0) + has_started - (0 if most is None else less(most, rows))
    return {tile: when for tile, when in conditions.items() if when != 0}


def _bytes_per_result(arguments: Sequence[object]) -> int:
    """Weights are left out, as they are mostly one value for each column."""
    return sum(x.dtype.itemsize for x in arguments if isinstance(x, Tensor) and x.buffer.lifetime is not Lifetime.MODEL)


def launch_gemm(
    site: Site, problem: GemmProblem, epilogue: Epilogue, *, rows_above: int | None = None, most_rows: int | None = None
) -> list[Launch]:
    """Outside the limits on its rows, if any are given, none of the launches runs."""
    site.require(at_most(problem.k, 2**30 - 1), "fewer than 2^30 terms in each sum")
    shape, launches = problem.shape(_bytes_per_result(epilogue.arguments)), list[Launch]()
    for tile, when in choose_tiles(problem.rows, shape, site.target, rows_above, most_rows).items():
        launch = tile.launch(site, problem, shape, epilogue)
        variant = Variant(tile.name, shape, problem.rows, len(problem.arguments))
        launches.append(replace(launch, when=when, is_alternative=bool(launches), variant=variant))
    return launches
