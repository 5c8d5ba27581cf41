"""Spreads a segment's jobs over a few lanes, which a CUDA graph runs side by side.

A lane runs its jobs in order, and waits for another lane only at a hazard. The lanes hold at every size: a job whose
launches are left out still passes its waits on. Memory adds no waits, since each lane has its own workspaces, and
the arena keeps apart the buffers of jobs that may run together.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from gpurt.graph.dims import Symbol, symbols_in
from gpurt.plan.arena import Placement
from gpurt.plan.hazards import Access, Job, find_jobs
from gpurt.plan.steps import Argument, Segment
from gpurt.plan.symbols import typical_sizes
from gpurt.plan.tensors import Buffer, Lifetime, Tensor

MOST_LANES = 4
MOST_GROWTH = 3  # Of the arena, at a typical size.
# A job waits for all that are this many before it, or more. That keeps planning linear, and 1 would be one lane.
_REACHES = (64, 16, 4, 2)

# For each lane, the latest of its jobs that is known to have finished.
_Clock: TypeAlias = tuple[int, ...]
_START: _Clock = (-1,) * MOST_LANES
_CONFLICTS = {
    Access.READ: (Access.FILL, Access.CHANGE),
    Access.FILL: (Access.READ, Access.CHANGE),
    Access.CHANGE: tuple(Access),
}


@dataclass(frozen=True)
class Turn:
    """A job's place in the graph."""

    launches: range
    lane: int
    waits: tuple[int, ...]  # Earlier turns, in other lanes.


@dataclass(frozen=True)
class Branches:
    turns: Sequence[Turn]  # In the segment's order, in which the launches may also run on one stream.
    placement: Placement


def find_branches(segment: Segment, preferred: Mapping[Symbol, int]) -> Branches | None:
    """None if the segment is best left as a chain. So is one with engines, which may use streams of their own."""
    if segment.engine_calls:
        return None
    typical = typical_sizes(symbols_in(buffer.nbytes for buffer in segment.buffers), preferred)
    jobs, most_bytes = find_jobs(segment), None
    for reach in _REACHES:
        turns, clocks = _take_turns(jobs, reach)
        if not any(turn.lane for turn in turns):
            break
        most_bytes = most_bytes or MOST_GROWTH * Placement(segment, typical).typical_bytes
        placement = Placement(segment, typical, _side_by_side(jobs, turns, clocks, reach))
        if placement.typical_bytes <= most_bytes:
            return Branches(turns, placement)
    return None


def with_own_workspaces(segment: Segment, turns: Sequence[Turn], twins: dict[tuple[Buffer, int], Buffer]) -> Segment:
    """`twins` collects each lane's copy of each workspace, for all of a plan's segments to share."""

    def in_lane(argument: Argument, lane: int) -> Argument:
        if not isinstance(argument, Tensor) or argument.buffer.lifetime is not Lifetime.CONTEXT:
            return argument
        return replace(argument, buffer=twins.setdefault((argument.buffer, lane), replace(argument.buffer)))

    launches = list(segment.launches)
    for turn in turns:
        for index in turn.launches if turn.lane else ():
            arguments = [in_lane(argument, turn.lane) for argument in launches[index].arguments]
            launches[index] = replace(launches[index], arguments=arguments)
    return replace(segment, launches=launches)


def _later(first: _Clock, second: _Clock) -> _Clock:
    return tuple(map(max, first, second))


def _take_turns(jobs: Sequence[Job], reach: int) -> tuple[list[Turn], list[_Clock]]:
    """Also gives what has finished once each job has."""
    turns: list[Turn] = []
    clocks: list[_Clock] = []
    accessed: dict[tuple[Buffer, Access], _Clock] = {}
    tails, out_of_reach = list(_START), _START
    for index, job in enumerate(jobs):
        if index >= reach:
            out_of_reach = _later(out_of_reach, clocks[index - reach])
        needed = out_of_reach
        for buffer, access in job.accesses.items():
            for conflict in _CONFLICTS[access]:
                needed = _later(needed, accessed.get((buffer, conflict), _START))
        lane = turns[-1].lane if job.continues else _best_lane(tails, needed)
        clock = clocks[tails[lane]] if tails[lane] >= 0 else _START
        waits = []
        for earlier in sorted(needed, reverse=True):  # Waiting for a later job may cover an earlier one.
            if earlier >= 0 and earlier > clock[turns[earlier].lane]:
                waits.append(earlier)
                clock = _later(clock, clocks[earlier])
        tails[lane] = index
        turns.append(Turn(job.launches, lane, tuple(waits)))
        clocks.append(clock := (*clock[:lane], index, *clock[lane + 1 :]))
        for use in job.accesses.items():
            accessed[use] = _later(accessed.get(use, _START), clock)
    return turns, clocks


def _best_lane(tails: Sequence[int], needed: _Clock) -> int:
    """The lane that has just run what the job needs anyway, or else the one that has been idle longest."""
    free = [lane for lane, tail in enumerate(tails) if tail <= needed[lane]]
    return max(free, key=tails.__getitem__) if free else tails.index(min(tails))


def _side_by_side(
    jobs: Sequence[Job], turns: Sequence[Turn], clocks: Sequence[_Clock], reach: int
) -> Iterator[tuple[list[Buffer], list[Buffer]]]:
    """The buffers of each job, with those of the earlier jobs that may not have finished when it starts."""
    for index, (job, clock) in enumerate(zip(jobs, clocks, strict=True)):
        unordered = (each for each in range(max(index - reach, 0), index) if each > clock[turns[each].lane])
        yield list(job.accesses), [buffer for each in unordered for buffer in jobs[each].accesses]
