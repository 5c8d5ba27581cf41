"""Which buffers each part of a segment reads and writes.

A launch's arguments do not say. But values never change once they are made, so the launches of a node write only
where its results lie, and to buffers that no earlier node has named. All else that they name, they only read.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from itertools import groupby

from gpurt.plan.steps import Segment, Task
from gpurt.plan.tensors import Buffer, Lifetime


class Access(Enum):
    READ = auto()
    FILL = auto()  # Writes a value's own part of the buffer, such as a slice of a concatenation, and reads none.
    CHANGE = auto()  # May read and write all of it.


@dataclass(frozen=True)
class Job:
    """The launches of one task, which always run one after another."""

    launches: range  # Of the segment's.
    accesses: Mapping[Buffer, Access]  # Weights and workspaces aside.
    continues: bool  # Whether it works for the same nodes as the job before, which prepared an operand.


def find_jobs(segment: Segment) -> list[Job]:
    jobs: list[Job] = []
    producers: dict[Buffer, Task | None] = {tensor.buffer: None for tensor in segment.inputs.values()}
    start, previous = 0, None
    for task, group in groupby(segment.launches, lambda launch: launch.task):
        launches = list(group)
        results = {segment.buffer_of.get(value) for node in task.nodes for value in node.outputs}
        operands = {segment.buffer_of.get(value) for node in task.nodes for value in node.inputs if value is not None}
        accesses = {}
        for buffer in (tensor.buffer for launch in launches for tensor in launch.tensors):
            if buffer.lifetime in (Lifetime.MODEL, Lifetime.CONTEXT):
                continue
            producer = producers.setdefault(buffer, task)
            if buffer in results:
                accesses[buffer] = Access.CHANGE if buffer in operands or task.copied else Access.FILL
            elif producer is task or not task.nodes or not segment.buffer_of or buffer.lifetime is Lifetime.FAULT:
                accesses[buffer] = Access.CHANGE
            else:  # An operand may take several launches to prepare.
                accesses[buffer] = Access.CHANGE if task.copied and _have_same_nodes(producer, task) else Access.READ
        jobs.append(Job(range(start, start + len(launches)), accesses, _have_same_nodes(previous, task)))
        start, previous = start + len(launches), task
    return jobs


def _have_same_nodes(earlier: Task | None, later: Task) -> bool:
    return earlier is not None and earlier.nodes == later.nodes
