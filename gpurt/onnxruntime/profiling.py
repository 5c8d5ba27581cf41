"""The trace that `enable_profiling` asks for."""

import json
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gpurt.plan.steps import HostStep
from gpurt.runtime.observer import CURRENT, Observer
from gpurt.support.files import draft_of

MOST_EVENTS = 1_000_000


class Profiler(Observer):
    """Times each call, and each node that the host runs. `gpurt bench --profile` times a GPU's kernels."""

    def __init__(self, prefix: str) -> None:
        super().__init__()
        self.start_ns, self._start = time.time_ns(), time.perf_counter_ns()
        self._path = f"{prefix}_{time.strftime('%Y-%m-%d_%H-%M-%S')}_{self.start_ns // 10**6 % 1000:03}.json"
        self._events: list[dict[str, Any]] = []

    @contextmanager
    def watching(self) -> Iterator[None]:
        token = CURRENT.set(self)
        try:
            with self._event("Session", "model_run"):
                yield
        finally:
            CURRENT.reset(token)

    def run_on_host(self, step: HostStep, inputs: Sequence[Any], run: Callable[[], Sequence[Any]]) -> Sequence[Any]:
        node = step.node
        with self._event("Node", f"{node.name}_kernel_time", op_name=node.op_type, provider="CPUExecutionProvider"):
            return run()

    def write(self) -> str:
        with draft_of(Path(self._path), "profile") as draft:
            draft.write_text(json.dumps(self._events))
        return self._path

    @contextmanager
    def _event(self, category: str, name: str, **arguments: str) -> Iterator[None]:
        start = time.perf_counter_ns()
        yield
        if len(self._events) < MOST_EVENTS:
            times = {"ts": (start - self._start) // 1000, "dur": (time.perf_counter_ns() - start) // 1000}
            place = {"pid": os.getpid(), "tid": threading.get_native_id()}
            self._events.append({"cat": category, "name": name, "ph": "X", **place, **times, "args": arguments})
