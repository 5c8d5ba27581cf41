"""Inputs with their results on the CPU, and the timing of a runner that gives those results."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bench.agreement import disagreement
from bench.gpu_check.workers import Link
from gpurt.tools.profiling import timing

_DISTINCT_ITEMS = 5  # A batch repeats them, which spares the CPU most of its work.


@dataclass(frozen=True)
class Sample:
    inputs: dict[str, np.ndarray]
    expected: np.ndarray
    unrelated: np.ndarray | None = None  # The result for other inputs, which must not pass.

    def fault(self, output: np.ndarray, precision: str) -> str | None:
        if self.unrelated is not None and not disagreement(output, self.unrelated, precision):
            return "the comparison cannot tell two inputs apart"
        return disagreement(output, self.expected, precision)


def network_on_cpu(name: str) -> Callable[..., np.ndarray]:
    import torch  # PP-OCR's workers do without it.

    from bench.networks import build

    return lambda *inputs: build(name)(*map(torch.from_numpy, inputs)).numpy()


def network_samples(name: str, batches: tuple[int, ...], size: int | None = None) -> dict[int, Sample]:
    from bench.networks import NETWORKS

    distinct = NETWORKS[name].inputs(_DISTINCT_ITEMS, size or NETWORKS[name].size, 0)
    results, samples = network_on_cpu(name)(*distinct.values()), {}
    for batch in batches:
        items = np.arange(batch) % _DISTINCT_ITEMS
        inputs = {key: array[items] for key, array in distinct.items()}
        samples[batch] = Sample(inputs, results[items], results[items - 1])
    return samples


def checked_timing(
    link: Link, work: timing.Work, to_host: Callable[[Any], np.ndarray], sample: Sample, precision: str
) -> timing.Timing:
    """The output is checked after the timing, since a replayed call takes another route than a first one."""
    result = timing.measure(work, link.options.seconds)
    output = work.call()
    work.synchronize()
    fault = sample.fault(to_host(output), precision)
    assert fault is None, f"it took {result.median:.4f} ms, but {fault}"
    return result


def record_timing(link: Link, workload: str, precision: str, runner: str, result: timing.Timing) -> None:
    further = {"p99_ms": result.percentile_99} if result.rounds >= 100 else {}
    link.record(workload, precision, runner, result.median, **further)
