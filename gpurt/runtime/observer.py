"""Watching a call step by step, as the profiler and NVTX ranges do. Nothing watches an ordinary call."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from functools import partial
from itertools import compress
from typing import Any, TypeAlias

import onnx_ir as ir

from gpurt.device import Device
from gpurt.plan.steps import HostStep, Task
from gpurt.plan.symbols import Sizes
from gpurt.runtime.binding import Binder
from gpurt.runtime.bound import EngineBinding
from gpurt.runtime.core.binding import Binding
from gpurt.support import environment
from gpurt.support.errors import Error

# A task, and a function for each of its launches or engine calls that queues it.
Pending: TypeAlias = tuple[Task, Sequence[Callable[[], None]]]


def layer_names(nodes: Iterable[ir.Node]) -> list[str]:
    """A pass gives the nodes that it adds the name of the one that they replace, so names repeat."""
    return list(dict.fromkeys(node.name or node.op_type for node in nodes))


class Observer:
    """Runs each step inside an NVTX range, if NVTX is installed. Under an observer no graph is replayed."""

    def __init__(self) -> None:
        try:
            import nvtx
        except ImportError:
            self._annotate = None
        else:
            self._annotate = nvtx.annotate

    def run_on_host(self, step: HostStep, inputs: Sequence[Any], run: Callable[[], Sequence[Any]]) -> Sequence[Any]:
        with self._range([step.node]):
            return run()

    def run_binding(self, device: Device, binder: Binder, binding: Binding, sizes: Sizes, stream: int) -> None:
        """Hands `run_segment` a segment's launches and engine calls, task by task."""
        launches = compress(binder.segment.launches, binder.runs(binder.numbers(sizes)))
        work = [
            (launch.task, partial(device.launch, *bound, stream))
            for launch, bound in zip(launches, binding.launches, strict=True)
        ]
        if isinstance(binding, EngineBinding):
            for call, (position, engine) in reversed(
                list(zip(binder.segment.engine_calls, binding.engines, strict=True))
            ):
                work.insert(position, (call.task, partial(engine.enqueue, stream)))
        tasks: dict[Task, list[Callable[[], None]]] = {}  # A task's launches follow one another.
        for task, enqueue in work:
            tasks.setdefault(task, []).append(enqueue)
        self.run_segment(list(tasks.items()), sizes, stream)

    def run_segment(self, tasks: Sequence[Pending], sizes: Sizes, stream: int) -> None:
        for pending in tasks:
            self._queue(pending)

    def _queue(self, pending: Pending) -> None:
        task, calls = pending
        with self._range(task.nodes, f"{task.label} for " if task.copied else ""):
            for call in calls:
                call()

    def _range(self, nodes: Iterable[ir.Node], prefix: str = "") -> AbstractContextManager[object]:
        if self._annotate is None:
            return nullcontext()
        name = prefix + ", ".join(layer_names(nodes))
        return self._annotate(name.replace("\0", r"\0"), domain="gpurt")  # NVTX takes a C string.


CURRENT: ContextVar[Observer | None] = ContextVar("observer", default=None)


def from_environment() -> Observer | None:
    if not environment.marks_nvtx_ranges():
        return None
    observer = Observer()
    if observer._annotate is None:
        raise Error('GPURT_NVTX=1 needs the nvtx package. Unset it, or run: pip install "gpurt[profile]"')
    return observer
