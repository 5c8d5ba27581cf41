"""Timing a call, for `gpurt bench` and for the project's benchmark alike."""

import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpurt.model import Model
from gpurt.runtime.inputs import host_array
from gpurt.runtime.transfers import asarray
from gpurt.support.specs import Spec

LEAST_ROUNDS = 5
MOST_ROUNDS = 10_000
# The calls that leave two slower than a percentile. With fewer, it is little more than the slowest.
ROUNDS_FOR_PERCENTILE = {50: 4, 90: 20, 99: 200}
# A size is captured as a CUDA graph when it comes back, so only the calls after that are typical.
_LEAST_WARM_UPS = 2
_WARM_UP_SHARE = 0.2


@dataclass(frozen=True)
class Work:
    """A call, and a function that waits until the device has finished it."""

    call: Callable[[], Any]
    synchronize: Callable[[], object] = lambda: None


@dataclass(frozen=True)
class Timing:
    """Wall times of a call and a synchronise, in milliseconds."""

    first: float
    median: float
    fastest: float
    percentile_90: float
    rounds: int
    percentile_99: float
    mean: float

    @property
    def calls_per_second(self) -> float:
        """For one caller that waits for each result."""
        return 1e3 / self.mean

    @property
    def unsupported_percentiles(self) -> list[int]:
        return [percentile for percentile, least in ROUNDS_FOR_PERCENTILE.items() if self.rounds < least]


@dataclass(frozen=True)
class Visit:
    """One size of a sweep, with its timing or the reason why the model refused it."""

    sizes: dict[str, int]  # Those that vary.
    shapes: dict[str, tuple[int, ...]]
    timing: Timing | None
    refusal: str = ""
    items: int = 1  # In one call.


def count_items(inputs: Sequence[Spec], outputs: Sequence[Spec], shapes: Mapping[str, tuple[int, ...]]) -> int:
    """The first axis of the first input that has one, if that axis is a batch."""
    spec = next((each for each in inputs if shapes[each.name]), None)
    if spec is None:
        return 1
    shape = shapes[spec.name]
    declared = spec.shape[0] if spec.shape else "?"
    if "batch" in str(declared).lower():
        return shape[0]
    is_image = len(shape) == 3 and declared in (3, 4) and min(shape[1:]) > 4
    leading = [each.shape[0] if each.shape else "?" for each in outputs if each.shape != ()]
    # An output with a row for each item says so by its size, or leaves that size open.
    has_rows = any(size == declared or (isinstance(size, str) and isinstance(declared, str)) for size in leading)
    return shape[0] if has_rows and not is_image else 1


def _repeat(lap: Callable[[], None], rounds: int) -> None:
    for _ in range(rounds):
        lap()


def measure(work: Work, seconds: float = 1.0, repeat: Callable[[Callable[[], None], int], object] = _repeat) -> Timing:
    """Warm up, then time single calls for about `seconds`. `repeat(lap, rounds)` lets a harness drive the loop."""
    samples: list[float] = []

    def lap() -> None:
        start = time.perf_counter()
        work.call()
        work.synchronize()
        samples.append(time.perf_counter() - start)

    work.synchronize()
    lap()
    first = samples.pop()
    warm_at = time.perf_counter() + seconds * _WARM_UP_SHARE
    while len(samples) < _LEAST_WARM_UPS or time.perf_counter() < warm_at:
        lap()
    rounds = int(min(max(seconds / statistics.median_low(samples), LEAST_ROUNDS), MOST_ROUNDS))
    samples.clear()
    repeat(lap, rounds)
    fastest, median, percentile_90, percentile_99 = (np.percentile(samples, (0, 50, 90, 99)) * 1e3).tolist()
    return Timing(
        first * 1e3, median, fastest, percentile_90, len(samples), percentile_99, statistics.fmean(samples) * 1e3
    )


@contextmanager
def resident(model: Model, inputs: Mapping[str, np.ndarray]) -> Iterator[Work]:
    """The model's public call, on copies of the inputs that are already on its device."""
    # Converted once, here, and not in every timed call. The call itself reports a name that is wrong.
    typed = {
        **inputs,
        **{spec.name: host_array(spec, inputs[spec.name]) for spec in model.inputs if spec.name in inputs},
    }
    if (device := model._gpu) is None:
        yield Work(lambda: model.run(typed))
        return
    with device.activate():
        stream = device.arrays.current_stream()
        copies = {name: asarray(array, model.device) for name, array in typed.items()}
        yield Work(lambda: model.run(copies), lambda: device.synchronize(stream))
