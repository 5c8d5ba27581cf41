"""The launches of one call on a described GPU: how each fills it, what it holds, and the least time that it needs."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gpurt.build.architectures import Architecture
from gpurt.device import compiler
from gpurt.graph.dims import evaluate, symbols_in
from gpurt.graph.shapes.assumptions import Assumption, UnplannedSizeError
from gpurt.plan.report import input_sizes
from gpurt.plan.steps import Launch, Plan, Segment
from gpurt.plan.symbols import Sizes, unmet
from gpurt.support.errors import Error
from gpurt.tools.profiling.cost import task_cost
from gpurt.tools.profiling.peaks import Peaks


@dataclass(frozen=True)
class LaunchRecord:
    label: str
    layer: str  # The first that it computes.
    kernel: str
    blocks: int
    threads: int
    shared_bytes: int
    registers: int  # Of each thread.
    spill_bytes: int
    stack_bytes: int
    filled: float  # The share of the multiprocessors that get a block.
    waves: float  # Its blocks, over those that the GPU holds at once.
    bytes: int
    flops: int
    modelled_us: float  # The roofline: the longer of moving its bytes and doing its arithmetic at the peak rates.
    bound: str


@dataclass(frozen=True)
class LaunchSummary:
    target: str
    gpu: str
    multiprocessors: int
    launches: int
    under_half: int  # Those with blocks for fewer than half of the multiprocessors.
    spilling: int
    modelled_us: float
    unlisted_segments: int  # The data decides their sizes, or whether they run.


def list_launches(
    plan: Plan, shapes: Mapping[str, Sequence[int]], architecture: Architecture, *, allows_tf32: bool
) -> tuple[list[LaunchRecord], LaunchSummary]:
    sizes = input_sizes(plan, shapes)
    segments = [step for step in plan.steps if isinstance(step, Segment) and _is_settled(step, sizes)]
    running = [launch for segment in segments for launch in _running(segment, sizes)]
    sources = list(dict.fromkeys(launch.kernel for launch in running))
    usages = dict(zip(sources, compiler.measure_kernels(sources, architecture.capability), strict=True))
    source = f"published for the {architecture.gpu}"
    peaks = Peaks(architecture.gigabytes_per_second * 1e9, architecture.flops_per_second, source, source)
    sharers = Counter(launch.task for launch in running)
    count = architecture.multiprocessors

    def record(launch: Launch) -> LaunchRecord:
        usage, blocks = usages[launch.kernel], _blocks(launch, sizes)
        cost = task_cost(launch.task, sizes, allows_tf32=allows_tf32).share(sharers[launch.task])
        floors = peaks.floors_ms(cost)
        bound = max(floors, key=floors.__getitem__)
        shared_bytes = launch.shared_bytes + usage.static_shared_bytes
        resident = architecture.blocks_per_multiprocessor(launch.threads, usage.registers, shared_bytes)
        return LaunchRecord(
            launch.label,
            next((node.name or "" for node in launch.task.nodes), ""),
            launch.kernel.function,
            blocks,
            launch.threads,
            shared_bytes,
            usage.registers,
            usage.spill_bytes,
            usage.stack_bytes,
            min(blocks / count, 1.0),
            blocks / (count * max(resident, 1)),
            cost.nbytes,
            cost.total_flops,
            floors[bound] * 1e3,
            bound,
        )

    records = list(map(record, running))
    return records, LaunchSummary(
        architecture.name,
        architecture.gpu,
        count,
        len(records),
        sum(2 * each.blocks < count for each in records),
        sum(each.spill_bytes > 0 for each in records),
        sum(each.modelled_us for each in records),
        sum(bool(segment.launches) for segment in plan.segments if segment not in segments),
    )


def _is_settled(segment: Segment, sizes: Sizes) -> bool:
    dims = [dim for launch in segment.launches for dim in (*launch.grid, launch.when)]
    dims += [buffer.nbytes for buffer in segment.buffers] + [each.holds for each in segment.requirements]
    return symbols_in(dims) <= sizes.keys()


def _running(segment: Segment, sizes: Sizes) -> list[Launch]:
    # Assumptions come first: where one is broken, the other requirements mean nothing.
    for requirement in sorted(segment.requirements, key=lambda each: not isinstance(each, Assumption)):
        if not evaluate(requirement.holds, sizes):
            error = unmet(requirement, sizes)
            if isinstance(error, UnplannedSizeError):
                raise Error("NumPy runs the whole model at this size, so it has no launches. Give another --shape.")
            raise error
    return [launch for launch in segment.launches if evaluate(launch.when, sizes) and _blocks(launch, sizes)]


def _blocks(launch: Launch, sizes: Sizes) -> int:
    return math.prod(evaluate(size, sizes) for size in launch.grid)
