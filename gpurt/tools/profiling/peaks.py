"""A machine's two ceilings, measured on the spot."""

import timeit
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from gpurt.device import Device
from gpurt.kernels_cuda.probes.probes import Probes
from gpurt.tools.profiling.cost import Cost

COPY_BYTES = 256 << 20  # More than a cache holds.
MATRIX_SIDE = 1024
_TRIES = 5
_LONG_ENOUGH_MS = 1.0  # For the cost of a launch not to count.
_MOST_ITERATIONS = 1 << 24


@dataclass(frozen=True)
class Peaks:
    bytes_per_second: float
    flops_per_second: Mapping[str, float]  # By precision.
    memory_source: str
    arithmetic_source: str

    def floors_ms(self, cost: Cost) -> dict[str, float]:
        """The least time for the work, by each limit. The roofline is the larger."""
        arithmetic = sum(count / self.flops_per_second[precision] for precision, count in cost.flops.items())
        return {"memory": cost.nbytes / self.bytes_per_second * 1e3, "arithmetic": arithmetic * 1e3}


def measure_peaks(gpu: Device | None, precisions: Collection[str]) -> Peaks:
    if gpu is None:
        return Peaks(
            _host_bandwidth(),
            {precision: _host_arithmetic(precision) for precision in precisions},
            f"measured now, by NumPy's copy of {COPY_BYTES >> 20} MiB",
            f"measured now, by NumPy's product of two {MATRIX_SIDE} x {MATRIX_SIDE} matrices",
        )
    with gpu.activate():
        return Peaks(
            _gpu_bandwidth(gpu),
            {precision: _gpu_arithmetic(gpu, precision) for precision in precisions},
            f"measured now, by a copy of {COPY_BYTES >> 20} MiB within the GPU",
            "measured now, by a kernel of nothing but multiply-adds",
        )


def _best_host_seconds(work: Callable[[], object]) -> float:
    return min(timeit.repeat(work, number=1, repeat=_TRIES))


def _host_bandwidth() -> float:
    source, target = np.ones(COPY_BYTES, np.uint8), np.empty(COPY_BYTES, np.uint8)
    return 2 * COPY_BYTES / _best_host_seconds(lambda: np.copyto(target, source))


def _host_arithmetic(precision: str) -> float:
    dtype = np.float64 if precision == "fp64" else np.float32
    a, b, out = np.random.default_rng(0).random((3, MATRIX_SIDE, MATRIX_SIDE)).astype(dtype)
    return 2 * MATRIX_SIDE**3 / _best_host_seconds(lambda: np.matmul(a, b, out=out))


def _best_gpu_ms(gpu: Device, queue: Callable[[int], object]) -> float:
    stream, events = gpu.new_stream(), [gpu.new_event(timed=True) for _ in range(_TRIES + 1)]
    for event in events:  # The first run only keeps the GPU busy while the next is queued.
        queue(stream.handle)
        event.record(stream.handle)
    events[-1].synchronize()
    return min(end.milliseconds_since(start) for start, end in pairwise(events))


def _gpu_bandwidth(gpu: Device) -> float:
    source, target = gpu.allocate(COPY_BYTES), gpu.allocate(COPY_BYTES)
    return 2 * COPY_BYTES / _best_gpu_ms(gpu, partial(gpu.copy, target.address, source.address, COPY_BYTES)) * 1e3


def _gpu_arithmetic(gpu: Device, precision: str) -> float:
    probes, iterations = Probes(gpu), 1
    while (ms := _best_gpu_ms(gpu, partial(probes.compute, precision, iterations))) < _LONG_ENOUGH_MS:
        if iterations >= _MOST_ITERATIONS:
            break
        iterations *= 4
    return probes.flops(precision, iterations) / ms * 1e3
