"""The shapes of the CUDA graphs that run a segment at any size. They are recorded once, and a call updates their nodes.

Launches that never run together, such as a GEMM's tiles, share a node. A node that has nothing to run gets an idle
kernel, which takes a launch's time. So each class of sizes has an outline with just the nodes that it needs, and the
last outline has them all.
"""

import functools
import heapq
import math
import random
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, groupby, starmap
from typing import TypeAlias

from gpurt.graph.dims import Dim, Symbol, bounds
from gpurt.plan.branches import MOST_STREAMS, Slot
from gpurt.plan.steps import Launch
from gpurt.plan.symbols import Sizes, is_batch

_CLASS_COUNTS = (9, 3)  # Narrow ones, and wide ones for the sizes that no sample resembles.
_MOST_RIVALS = 16  # How far to look for launches that exclude each other.
_SIDES = [2 ** (step / 4) for step in range(-20, 11)]  # As multiples of the typical.
_BATCHES = (1, 1, 1, 2, 3, 4, 6, 8, 12, 16, 32, 64, 256)  # One comes most often.

Node: TypeAlias = tuple[int, ...]  # The launches that it may run, in order. At most one runs at any size.


@dataclass(frozen=True)
class Outline:
    nodes: Sequence[Node]
    after: Sequence[Sequence[int]]  # For each node, those that it follows.
    is_chained: Sequence[bool]  # Whether it follows only the node before it in its branch, and so may overlap that.


def connect(nodes: Sequence[Node], schedule: Sequence[Slot]) -> Outline:
    """With no schedule, the nodes form a chain. A slot that has none of them still passes its waits on."""
    if not schedule:
        return Outline(nodes, [[index - 1][:index] for index in range(len(nodes))], list(map(bool, range(len(nodes)))))
    after: list[list[int]] = []
    is_chained: list[bool] = []
    ends: list[set[int]] = []  # What stands for each slot's end.
    tails, has_waited = [set[int]()] * MOST_STREAMS, [True] * MOST_STREAMS
    for slot in schedule:
        tail = tails[slot.stream].union(*(ends[earlier] for earlier in slot.waits))
        has_waited[slot.stream] |= bool(slot.waits)
        while len(after) < len(nodes) and nodes[len(after)][0] in slot.launches:
            is_chained.append(not has_waited[slot.stream])
            after.append(sorted(tail))
            tail, has_waited[slot.stream] = {len(after) - 1}, False
        tails[slot.stream] = tail
        ends.append(tail)
    return Outline(nodes, after, is_chained)


def find_nodes(launches: Sequence[Launch]) -> list[Node]:
    """A node keeps its cluster size, since drivers have been known not to update that, and its kind of edge."""
    nodes: list[Node] = []
    for _, job in groupby(range(len(launches)), lambda index: launches[index].task):
        indices = list(job)
        start = 0
        while start < len(indices):
            nearby = indices[start : start + _MOST_RIVALS]
            count = _count_rivals(launches[index].when for index in nearby)
            kinds: dict[tuple[int, bool], list[int]] = {}
            for index in nearby[:count]:
                kernel = launches[index].kernel
                kinds.setdefault((kernel.cluster_blocks, kernel.awaits), []).append(index)
            nodes += map(tuple, kinds.values())
            start += count
    return nodes


def _count_rivals(conditions: Iterable[Dim]) -> int:
    """How many of the first exclude each other. None is ever negative, so those that sum to at most 1 do."""
    total: Dim = 0
    rivals = 1
    for count, condition in enumerate(conditions, 1):
        total = total + condition
        if bounds(total)[1] <= 1:
            rivals = count
    return rivals


def sample_sizes(typical: Mapping[Symbol, int]) -> Iterator[Sizes]:
    """First axes count as a batch, and all other sizes grow roughly together."""
    vary = functools.partial(random.Random(0).uniform, 0.7, 1.4)
    for batch in _BATCHES:
        for side in _SIDES:
            yield {
                symbol: batch if is_batch(symbol) else math.ceil(size * side * vary())
                for symbol, size in typical.items()
            }
    if len(typical) == 1:  # It may well be a length.
        yield from (dict.fromkeys(typical, 2**power) for power in range(7, 21))


def size_classes(nodes: Sequence[Node], samples: Iterable[Collection[int]]) -> list[list[Node]]:
    """Each sample is the launches that run at some size. The classes are ordered by length."""
    bit_of = {launch: 1 << position for position, node in enumerate(nodes) for launch in node}
    needs = Counter(sum(map(bit_of.__getitem__, sample)) for sample in samples if sample)
    merged = {mask for count in _CLASS_COUNTS for mask in _merge(needs, count)}
    masks = sorted({*merged, (1 << len(nodes)) - 1}, key=lambda mask: (mask.bit_count(), mask))
    return [[node for position, node in enumerate(nodes) if mask >> position & 1] for mask in masks]


def _merge(classes: Counter[int], most: int) -> Counter[int]:
    """A class is a mask of nodes, with its count of samples. The pair that adds the fewest idle nodes goes first."""

    def pair(first: int, second: int) -> tuple[int, int, int]:
        added = classes[first] * (second & ~first).bit_count() + classes[second] * (first & ~second).bit_count()
        return added, first, second

    pairs = sorted(starmap(pair, combinations(classes, 2)))
    while len(classes) > most:
        _, first, second = heapq.heappop(pairs)
        if first in classes and second in classes:
            count = classes.pop(first) + classes.pop(second)
            classes[union := first | second] += count
            for other in classes.keys() - {union}:
                heapq.heappush(pairs, pair(union, other))
    return classes
