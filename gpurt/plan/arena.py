"""Places a segment's buffers in one block of memory, so that those never alive together share it.

Which buffer lies below which is decided once, at a typical size. At any other size each buffer just starts where
the highest of those below it ends, which is always valid and takes no search.
"""

import bisect
import functools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from gpurt.device.handles import ALIGNMENT, aligned
from gpurt.graph.dims import Dim, Symbol, divides, evaluate
from gpurt.graph.shapes.arithmetic import Arithmetic
from gpurt.graph.shapes.straight_line import compile_lines
from gpurt.plan.steps import Segment
from gpurt.plan.tensors import Buffer, Lifetime

_MOST_LIVE = 128  # Fitting takes time in the square of how many are alive together.
_SMALL_BYTES = 64 << 10


def lifetimes(segment: Segment) -> dict[Buffer, range]:
    """The moments at which each arena buffer is alive. Inputs arrive at 0, and piece n of work runs at n + 1."""
    moments = [segment.inputs.values(), *(each.tensors for each in segment.work), segment.outputs.values()]
    spans: dict[Buffer, range] = {}
    for moment, tensors in enumerate(moments):
        for tensor in tensors:
            if tensor.buffer.lifetime is Lifetime.CALL:
                spans[tensor.buffer] = range(spans.get(tensor.buffer, range(moment, 0)).start, moment + 1)
    return spans


class Placement:
    """`buffers` is in order of address. `side_by_side` pairs lists of buffers that parallel branches use at once."""

    def __init__(
        self,
        segment: Segment,
        typical: Mapping[Symbol, int],
        side_by_side: Iterable[tuple[Sequence[Buffer], Sequence[Buffer]]] = (),
    ) -> None:
        spans = lifetimes(segment)
        small = [*_small_inputs(segment, typical), *_small_outputs(segment, typical)]
        apart = list(dict.fromkeys([*small, *_crowded_out(spans)]))
        for buffer in apart:
            del spans[buffer]
        sizes = {buffer: aligned(max(evaluate(buffer.nbytes, typical), 1)) for buffer in spans}
        conflicts = _conflicts(spans)
        _add_conflicts(conflicts, side_by_side)
        orders = (
            sorted(spans, key=lambda buffer: -sizes[buffer]),
            sorted(spans, key=lambda buffer: -sizes[buffer] * len(spans[buffer])),
            list(spans),
        )
        offsets = min(
            (_fit(order, sizes, conflicts) for order in orders),
            key=lambda found: max((found[buffer] + sizes[buffer] for buffer in found), default=0),
        )
        alike: dict[tuple[int, Dim], list[Buffer]] = {}
        for buffer in sorted(spans, key=offsets.__getitem__):
            alike.setdefault((offsets[buffer], buffer.nbytes), []).append(buffer)
        self.buffers = list(apart)
        self.below = [[index - 1] if index else [] for index in range(len(apart))]
        self._typical = typical
        self._groups = list(alike.values())
        self._stack(conflicts)

    def _stack(self, conflicts: Mapping[Buffer, list[Buffer]]) -> None:
        """A group stays in one place at every size, so a call computes one address for it, and one tensor map."""
        floor = list(range(len(self.buffers)))[-1:]
        first_of: dict[Buffer, int] = {}
        beneath: dict[int, int] = {}  # For each group's first, a bit for each one that it is above at every size.
        for group in self._groups:
            lowers = {first_of[other] for buffer in group for other in conflicts[buffer] if other in first_of}
            direct, covered, first = [], 0, len(self.buffers)
            for lower in sorted(lowers, reverse=True):
                if not covered >> lower & 1:
                    direct.append(lower)
                    covered |= beneath[lower] | 1 << lower
            beneath[first] = covered
            first_of |= dict.fromkeys(group, first)
            self.buffers += group
            self.below += [direct or floor] * len(group)

    @property
    def typical_bytes(self) -> int:
        return self.offsets([max(evaluate(buffer.nbytes, self._typical), 1) for buffer in self.buffers])[1]

    def twins(self, movable: Collection[Buffer]) -> dict[Buffer, Buffer]:
        """For each buffer, the first that has its place and its length at every size. A `movable` one has no twin."""
        twins = {buffer: buffer for buffer in self.buffers}
        for group in self._groups:
            if staying := [buffer for buffer in group if buffer not in movable]:
                twins |= dict.fromkeys(staying, staying[0])
        return twins

    def offsets(self, sizes: Sequence[int]) -> tuple[list[int], int]:
        """Each buffer's offset, and the bytes that they take together."""
        starts, ends = list[int](), list[int]()
        for lower, size in zip(self.below, sizes, strict=True):
            starts.append(max([ends[index] for index in lower], default=0))
            ends.append(starts[-1] + aligned(size))
        return starts, max(ends, default=0)


def compile_layout(
    symbols: Sequence[Symbol],
    dims: Sequence[Dim],
    sizes: Sequence[Dim],
    below: Sequence[Sequence[int]],
    wanted: Sequence[int],
) -> Callable[..., list[int]]:
    """All the arithmetic of a new size, as straight-line code. It places buffers as `Placement.offsets` does.

    The function takes the symbols' values. It gives the dims' values, the offsets of the `wanted` among the buffers
    of these `sizes`, and where the last one ends.
    """
    names, lines = {symbol: f"s{index}" for index, symbol in enumerate(symbols)}, list[str]()
    number, starts, ends = Arithmetic(names, lines), list[str](), list[str]()
    results = list(map(number, dims))

    def highest(indices: Iterable[int]) -> str:
        candidates = list(dict.fromkeys(ends[index] for index in indices)) or ["0"]
        return functools.reduce(lambda a, b: number.name(f"{a} if {a} > {b} else {b}"), candidates)

    for lower, size in zip(below, sizes, strict=True):
        starts.append(highest(lower))
        padded = (
            number(size) if divides(ALIGNMENT, size) else number.name(f"{number(size + ALIGNMENT - 1)} & {-ALIGNMENT}")
        )
        ends.append(number.name(f"{starts[-1]} + {padded}") if lower else padded)
    covered = {ends[index] for lower in below for index in lower}
    end = highest(index for index, each in enumerate(ends) if each not in covered)
    function = compile_lines(list(names.values()), lines, [*results, *map(starts.__getitem__, wanted), end])
    vars(function)["recipe"] = compile_layout, (symbols, dims, sizes, below, wanted)  # For the cache of plans.
    return function


def _small_inputs(segment: Segment, typical: Mapping[Symbol, int]) -> list[Buffer]:
    """If there are several, they lie side by side, so that one copy brings them all."""
    buffers = [tensor.buffer for tensor in segment.inputs.values()]
    is_small = sum(evaluate(buffer.nbytes, typical) for buffer in buffers) <= _SMALL_BYTES
    return buffers if len(buffers) > 1 and is_small else []


def _small_outputs(segment: Segment, typical: Mapping[Symbol, int]) -> list[Buffer]:
    """The same for a detector's, which come with their counts."""
    buffers = [tensor.buffer for tensor in segment.outputs.values() if tensor.buffer.lifetime is Lifetime.CALL]
    small = [buffer for buffer in buffers if evaluate(buffer.nbytes, typical) <= _SMALL_BYTES]
    return small if len(small) > 2 else []


def _crowded_out(spans: Mapping[Buffer, range]) -> list[Buffer]:
    """Where too many are alive at once, those that will live longest get room of their own, below all others."""
    apart: list[Buffer] = []
    alive: list[tuple[int, int, Buffer]] = []  # In order of death.
    for serial, (buffer, span) in enumerate(spans.items()):
        del alive[: bisect.bisect_left(alive, (span.start + 1,))]
        bisect.insort(alive, (span.stop, serial, buffer))
        if len(alive) > _MOST_LIVE:
            apart.append(alive.pop()[2])
    return apart


def _conflicts(spans: Mapping[Buffer, range]) -> dict[Buffer, list[Buffer]]:
    """The buffers that each is alive together with. `spans` is in order of birth."""
    conflicts: dict[Buffer, list[Buffer]] = {}
    alive: list[Buffer] = []
    for buffer, span in spans.items():
        alive = [other for other in alive if spans[other].stop > span.start]
        conflicts[buffer] = list(alive)
        for other in alive:
            conflicts[other].append(buffer)
        alive.append(buffer)
    return conflicts


def _add_conflicts(
    conflicts: dict[Buffer, list[Buffer]], pairs: Iterable[tuple[Sequence[Buffer], Sequence[Buffer]]]
) -> None:
    added: dict[Buffer, dict[Buffer, None]] = {}
    for pair in pairs:
        ours, theirs = (dict.fromkeys(buffer for buffer in side if buffer in conflicts) for side in pair)
        for buffers, others in ((ours, theirs), (theirs, ours)):
            for buffer in buffers:
                added.setdefault(buffer, {}).update(others)
    for buffer, others in added.items():
        conflicts[buffer] = [other for other in dict.fromkeys(conflicts[buffer]) | others if other is not buffer]


def _fit(
    order: Sequence[Buffer], sizes: Mapping[Buffer, int], conflicts: Mapping[Buffer, list[Buffer]]
) -> dict[Buffer, int]:
    """Puts each buffer in the lowest gap that holds it."""
    offsets: dict[Buffer, int] = {}
    for buffer in order:
        offset = 0
        for start, size in sorted((offsets[other], sizes[other]) for other in conflicts[buffer] if other in offsets):
            if start - offset >= sizes[buffer]:
                break
            offset = max(offset, start + size)
        offsets[buffer] = offset
    return offsets
