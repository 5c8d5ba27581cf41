"""Chooses a GEMM's tiles. A few are compiled at load, each for ranges of the count of rows, and a call's size picks."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from gpurt.graph.dims import Dim, at_most, bounds, evaluate, less, symbols_in
from gpurt.kernels_cuda.elementwise.epilogue import Epilogue
from gpurt.kernels_cuda.gemm.estimates import Tile, candidates, estimated_times
from gpurt.kernels_cuda.gemm.problem import GemmProblem, GemmShape
from gpurt.kernels_cuda.launch.site import Site, Target
from gpurt.plan.steps import Launch, Variant
from gpurt.plan.symbols import one_typical_item
from gpurt.plan.tensors import Lifetime, Tensor

# The counts of rows at which tiles are compared. Each stands for all above the one before it.
_ROWS = np.unique(np.ceil(2 ** np.arange(0, 14.1, 0.25))).astype(int) * 64
_MOST_TILES = 4
# The mean share of a layer's time that a tile must save: if it is one more kernel to compile, and if it is not.
_KERNEL_WORTH, _TILE_WORTH = 0.03, 0.004
_RANGE_WORTH = 0.1  # The same for one more range, summed over the counts of rows in it.
_WORST_SIZE_WEIGHT = 0.1  # Against the mean, so that no size is left slow.
# The weight of a count of rows, by its octaves above that of one item of a typical size.
_WEIGHTS = {-4: 0.3, -1.5: 4, 0: 4, 1: 2, 5: 1, 8: 0.2}
_MEASURED_WEIGHT = 24  # Of a count of rows that the user tuned for.
_SURVEYED_REGRET = 2.5  # A tile that is modelled this many times as slow as the best is not worth timing.


@dataclass(frozen=True)
class _Use:
    """Counts of rows, and what a tile costs."""

    low: float
    high: float
    usual: int
    least_likely: int
    importance: float
    compiled: frozenset[str]  # The names of the tiles whose kernels other layers already need.


def fit_ranges(times: np.ndarray, weights: np.ndarray, prices: np.ndarray) -> list[int]:
    """From each tile's time at each size to a tile for each size, with few tiles and few changes between them."""
    losses = (times / times.min(axis=0) - 1) * (weights > 0)
    regret, cheapest = losses * weights / weights[weights > 0].mean(), []
    for count in range(1, min(_MOST_TILES, len(times)) + 1):
        groups = np.array(list(combinations(range(len(times)), count)))
        costs = regret[groups].min(axis=1)[:, weights > 0].mean(axis=1) + prices[groups].sum(axis=1)
        costs += _WORST_SIZE_WEIGHT * losses[groups].min(axis=1).max(axis=1)
        cheapest.append((costs.min(), groups[costs.argmin()].tolist()))
    _, group = min(cheapest)
    paths: list[tuple[float, list[int]]] = [(0.0, []) for _ in group]
    for column in regret[group].T.tolist():
        least, best = min(paths)
        paths = [min(path, (least + _RANGE_WORTH, best)) for path in paths]
        paths = [(cost + more, [*path, tile]) for (cost, path), more, tile in zip(paths, column, group, strict=True)]
    return min(paths)[1]


@functools.lru_cache(maxsize=1024)
def _ranges(shape: GemmShape, use: _Use, target: Target) -> list[tuple[Tile, int | None, int | None]]:
    """Each tile runs above one count of rows, and up to another. None is no limit."""
    measured = [-(-each.rows // 64) * 64 for each in target.profile.gemms if each.shape == shape]
    largest = int(max(min(use.high, 2 * _ROWS[-1]), use.low, 1))
    rows = np.array([*(each for each in np.union1d(_ROWS, measured).astype(int) if use.low <= each < largest), largest])
    tiles = candidates(shape, target)
    times = estimated_times(tiles, shape, rows, target)
    if target.surveys_tiles:
        runs = times <= _SURVEYED_REGRET * times.min(axis=0)
    else:
        weights = np.interp(np.log2(rows / max(use.usual, _ROWS[0])), list(_WEIGHTS), list(_WEIGHTS.values()))
        weights *= 4 * np.diff(np.log2(rows), prepend=np.log2(rows[0]) - 1)  # The first counts lie further apart.
        weights[rows < min(use.least_likely, largest)] = 0
        weights[np.isin(rows, measured)] = _MEASURED_WEIGHT
        prices = [max(_KERNEL_WORTH / use.importance * (x.name not in use.compiled), _TILE_WORTH) for x in tiles]
        runs = np.arange(len(tiles))[:, None] == fit_ranges(times, weights, np.array(prices))
    limits = [None, *rows[:-1].tolist(), None]
    edges = np.argwhere(np.diff(runs, prepend=False, append=False)).reshape(-1, 4)
    return [(tiles[tile], limits[start], limits[stop]) for tile, start, _, stop in edges]


def choose_tiles(
    site: Site, rows: Dim, shape: GemmShape, compiled: set[str], rows_above: int | None, most_rows: int | None
) -> dict[Tile, Dim]:
    """Each tile, with the condition under which it runs."""
    (low, high), conditions, demand = bounds(rows), dict[Tile, Dim](), site.scope.demand
    low = low if rows_above is None else max(low, rows_above + 1)
    high = high if most_rows is None else min(high, most_rows)
    usual = evaluate(rows, one_typical_item(symbols_in([rows])))
    use = _Use(low, high, usual, demand.least(rows), demand.importance, frozenset(compiled))
    for tile, start, stop in _ranges(shape, use, site.target):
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
    compiled = site.scope.tiles.setdefault((problem.file, epilogue.source, *problem.config.items()), set())
    for tile, when in choose_tiles(site, problem.rows, shape, compiled, rows_above, most_rows).items():
        compiled.add(tile.name)
        launch = tile.launch(site, problem, shape, epilogue)
        variant = Variant(tile.name, shape, problem.rows, len(problem.arguments))
        launches.append(replace(launch, when=when, is_alternative=bool(launches), variant=variant))
    return launches
