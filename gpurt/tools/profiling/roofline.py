"""A model's steps, each with its time and the least time that the machine's peaks allow it."""

import statistics
import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from gpurt.model import Model
from gpurt.support.errors import Error
from gpurt.tools.profiling import timing
from gpurt.tools.profiling.cost import Cost
from gpurt.tools.profiling.peaks import Peaks, measure_peaks
from gpurt.tools.profiling.recorder import Call, Recorder, Step

_MOST_ROUNDS = 100


@dataclass(frozen=True)
class Line:
    step: Step
    milliseconds: float  # The median, over calls, of its runs' sum.
    floor_ms: float | None  # None if it does no work, or falls back to the host, where a GPU's peaks mean nothing.
    bound: str | None

    @property
    def roofline_share(self) -> float | None:
        return None if self.floor_ms is None or self.milliseconds <= 0 else self.floor_ms / self.milliseconds


@dataclass(frozen=True)
class Profile:
    lines: list[Line]  # In running order.
    peaks: Peaks
    rounds: int
    last_call: Call

    @property
    def milliseconds(self) -> float:
        return sum(line.milliseconds for line in self.lines)

    @property
    def cost(self) -> Cost:
        return sum((line.step.cost for line in self.lines if line.floor_ms is not None), Cost())

    @property
    def floor_ms(self) -> float:
        return sum(line.floor_ms or 0 for line in self.lines)


def check_backend(backend: str) -> None:
    if backend == "onnxruntime":
        raise Error("ONNX Runtime runs a model as one step, so there are none to profile. Use another backend.")


def profile(model: Model, inputs: Mapping[str, np.ndarray], seconds: float, peaks: Peaks | None = None) -> Profile:
    """Records calls for about `seconds`. The peaks are measured unless they are given."""
    check_backend(model._settings.backend)
    recorder = Recorder(model._gpu, allows_tf32=model.precision == "tf32")
    laps: list[dict[Step, float]] = []
    with timing.resident(model, inputs) as work:
        recorder.record(work)
        deadline = time.perf_counter() + seconds
        while len(laps) < timing.LEAST_ROUNDS or (len(laps) < _MOST_ROUNDS and time.perf_counter() < deadline):
            call = recorder.record(work)
            laps.append(defaultdict(float))
            for span in call.spans:
                laps[-1][span.step] += span.own
    steps = list(recorder.steps.values())
    precisions = {precision for step in steps if _is_on_device(model, step) for precision in step.cost.flops}
    peaks = peaks or measure_peaks(model._gpu, sorted(precisions))
    lines = [Line(step, statistics.median(lap[step] for lap in laps), *_floor(model, step, peaks)) for step in steps]
    return Profile(lines, peaks, len(laps), call)


def _is_on_device(model: Model, step: Step) -> bool:
    return step.on_gpu or model.device == "cpu"


def _floor(model: Model, step: Step, peaks: Peaks) -> tuple[float | None, str | None]:
    if not _is_on_device(model, step) or step.cost == Cost():
        return None, None
    floors = peaks.floors_ms(step.cost)
    bound = max(floors, key=floors.__getitem__)
    return floors[bound], bound
