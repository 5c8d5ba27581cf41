"""Spreads a segment's jobs over a few streams, which become parallel branches of a CUDA graph.

A stream runs its jobs in order, and waits for another stream only at a hazard. The schedule holds at every size: a job
whose launches are left out still passes its waits on. Memory adds no waits, since each stream has its own workspaces,
and the arena keeps apart the buffers of jobs that may run together.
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

MOST_STREAMS = 4
MOST_GROWTH = 3  # Of the arena, at a typical size.
# A job waits for all that are this many before it, or more. That keeps planning linear, and 1 would be one stream.
_REACHES = (64, 16, 4, 2)

# A vector clock: for each stream, the latest of its jobs that is known to have finished.
_Clock: TypeAlias = tuple[int, ...]
_START: _Clock = (-1,) * MOST_STREAMS
_CONFLICTS = {
    Access.READ: (Access.FILL, Access.CHANGE),
    Access.FILL: (Access.READ, Access.CHANGE),
    Access.CHANGE: tuple(Access),
}


@dataclass(frozen=True)
class Slot:
    """A job's place in the schedule."""

    launches: range
    stream: int
    waits: tuple[int, ...]  # Earlier slots, on other streams.


@dataclass(frozen=True)
class Branches:
    schedule: Sequence[Slot]  # In the segment's order, in which the launches may also run on one stream.
    placement: Placement


def find_branches(segment: Segment, preferred: Mapping[Symbol, int]) -> Branches | None:
    """None if the segment is best left as a chain. So is one with engines, which may use streams of their own."""
    if segment.engine_calls:
        return None
    typical = typical_sizes(symbols_in(buffer.nbytes for buffer in segment.buffers), preferred)
    jobs, most_bytes = find_jobs(segment), None
    for reach in _REACHES:
        schedule, clocks = _schedule(jobs, reach)
        if not any(slot.stream for slot in schedule):
            break
        most_bytes = most_bytes or MOST_GROWTH * Placement(segment, typical).typical_bytes
        placement = Placement(segment, typical, _side_by_side(jobs, schedule, clocks, reach))
        if placement.typical_bytes <= most_bytes:
            return Branches(schedule, placement)
    return None


def with_own_workspaces(
    segment: Segment, schedule: Sequence[Slot], copies: dict[tuple[Buffer, int], Buffer]
) -> Segment:
    """`copies` collects each stream's copy of each workspace, for all of a plan's segments to share."""

    def on_stream(argument: Argument, stream: int) -> Argument:
        if not isinstance(argument, Tensor) or argument.buffer.lifetime is not Lifetime.CONTEXT:
            return argument
        return replace(argument, buffer=copies.setdefault((argument.buffer, stream), replace(argument.buffer)))

    launches = list(segment.launches)
    for slot in schedule:
        for index in slot.launches if slot.stream else ():
            arguments = [on_stream(argument, slot.stream) for argument in launches[index].arguments]
            launches[index] = replace(launches[index], arguments=arguments)
    return replace(segment, launches=launches)


def _later(first: _Clock, second: _Clock) -> _Clock:
    return tuple(map(max, first, second))


def _schedule(jobs: Sequence[Job], reach: int) -> tuple[list[Slot], list[_Clock]]:
    """Also gives each job's clock: what is known to have finished once that job has."""
    schedule: list[Slot] = []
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
        stream = schedule[-1].stream if job.continues else _best_stream(tails, needed)
        clock = clocks[tails[stream]] if tails[stream] >= 0 else _START
        waits = []
        for earlier in sorted(needed, reverse=True):  # Waiting for a later job may cover an earlier one.
            if earlier >= 0 and earlier > clock[schedule[earlier].stream]:
                waits.append(earlier)
                clock = _later(clock, clocks[earlier])
        tails[stream] = index
        schedule.append(Slot(job.launches, stream, tuple(waits)))
        clocks.append(clock := (*clock[:stream], index, *clock[stream + 1 :]))
        for use in job.accesses.items():
            accessed[use] = _later(accessed.get(use, _START), clock)
    return schedule, clocks


def _best_stream(tails: Sequence[int], needed: _Clock) -> int:
    """The stream that has just run what the job needs anyway, or else the one that has been idle longest."""
    free = [stream for stream, tail in enumerate(tails) if tail <= needed[stream]]
    return max(free, key=tails.__getitem__) if free else tails.index(min(tails))


def _side_by_side(
    jobs: Sequence[Job], schedule: Sequence[Slot], clocks: Sequence[_Clock], reach: int
) -> Iterator[tuple[list[Buffer], list[Buffer]]]:
    """The buffers of each job, with those of the earlier jobs that may not have finished when it starts."""
    for index, (job, clock) in enumerate(zip(jobs, clocks, strict=True)):
        unordered = (each for each in range(max(index - reach, 0), index) if each > clock[schedule[each].stream])
        yield list(job.accesses), [buffer for each in unordered for buffer in jobs[each].accesses]
