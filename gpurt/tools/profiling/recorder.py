"""Times each step of a call: on the host by its clock, and on a GPU between CUDA events."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from gpurt.device import Device, Event
from gpurt.kernels_cuda.probes.probes import Probes
from gpurt.plan.steps import HostStep, Task
from gpurt.plan.symbols import Sizes
from gpurt.runtime.observer import CURRENT, Observer, Pending, layer_names
from gpurt.tools.profiling.cost import Cost, host_cost, task_cost
from gpurt.tools.profiling.timing import Work

# A GPU that waited for Python's next launch would count the wait as that step's. So it idles while a batch is queued.
_TASKS_PER_BATCH = 64  # Well within what the driver queues without blocking.
_IDLE_ITERATIONS_PER_LAUNCH = 30_000  # 120,000 cycles: 40 µs at 3 GHz.


@dataclass(eq=False)
class Step:
    """A line of the profile, however many times a call runs it."""

    layers: list[str]
    label: str
    on_gpu: bool
    is_copy: bool  # It only rearranges data for its layers.
    cost: Cost  # Over one call, as are the runs.
    runs: int = 0


@dataclass(frozen=True)
class Span:
    """One run of a step. Times are in milliseconds, from the start of the call."""

    step: Step
    start: float
    duration: float
    own: float  # The duration, less that of a control-flow op's bodies.


@dataclass(frozen=True)
class Call:
    duration: float
    spans: list[Span]


class Recorder(Observer):
    """Its first call counts each step's cost, which takes time, so only later ones are typical."""

    def __init__(self, gpu: Device | None, *, allows_tf32: bool) -> None:
        super().__init__()
        self.steps: dict[ir.Node | Task, Step] = {}
        self._gpu, self._allows_tf32 = gpu, allows_tf32
        self._probes: Probes | None = None
        self._events: list[Event] = []
        self._counts = True
        self._spans: list[Span] = []
        self._origin = self._covered = 0.0

    def record(self, work: Work) -> Call:
        work.synchronize()
        self._spans, self._origin = [], time.perf_counter()
        token = CURRENT.set(self)
        try:
            work.call()
            work.synchronize()
        finally:
            CURRENT.reset(token)
        self._counts = False
        return Call(self._now(), self._spans)

    def run_on_host(self, step: HostStep, inputs: Sequence[Any], run: Callable[[], Sequence[Any]]) -> Sequence[Any]:
        line = self._step(step.node, [step.node], step.node.op_type)
        with self._range([step.node]):
            covered, start = self._covered, self._now()
            outputs = run()
            duration = self._now() - start
        self._spans.append(Span(line, start, duration, duration - (self._covered - covered)))
        self._covered = covered + duration
        if self._counts:
            line.runs += 1
            line.cost += Cost() if step.bodies else host_cost(step.node, inputs, outputs)
        return outputs

    def run_segment(self, tasks: Sequence[Pending], sizes: Sizes, stream: int) -> None:
        start = self._now()
        for first in range(0, len(tasks), _TASKS_PER_BATCH):
            self._run_batch(tasks[first : first + _TASKS_PER_BATCH], stream)
        for task, _ in tasks if self._counts else ():
            self.steps[task].runs += 1
            self.steps[task].cost += task_cost(task, sizes, allows_tf32=self._allows_tf32)
        self._covered += self._now() - start

    def _run_batch(self, tasks: Sequence[Pending], stream: int) -> None:
        gpu = self._gpu
        assert gpu is not None
        self._probes = self._probes or Probes(gpu)
        self._events += [gpu.new_event(timed=True) for _ in range(len(tasks) + 2 - len(self._events))]
        origin, *edges = self._events[: len(tasks) + 2]
        gpu.synchronize(stream)  # So that the host's clock and the GPU's meet at `origin`.
        start = self._now()
        origin.record(stream)
        self._probes.idle(_IDLE_ITERATIONS_PER_LAUNCH * sum(len(calls) for _, calls in tasks), stream)
        edges[0].record(stream)
        for pending, edge in zip(tasks, edges[1:], strict=True):
            self._queue(pending)
            edge.record(stream)
        edges[-1].synchronize()
        times = [edge.milliseconds_since(origin) for edge in edges]
        for (task, _), begins, ends in zip(tasks, times, times[1:], strict=False):
            line = self._step(task, task.nodes, task.label)
            self._spans.append(Span(line, start + begins, ends - begins, ends - begins))

    def _step(self, key: ir.Node | Task, nodes: Sequence[ir.Node], label: str) -> Step:
        if key not in self.steps:
            is_copy = isinstance(key, Task) and bool(key.copied)
            self.steps[key] = Step(layer_names(nodes), label, isinstance(key, Task), is_copy, Cost())
        return self.steps[key]

    def _now(self) -> float:
        return (time.perf_counter() - self._origin) * 1e3
