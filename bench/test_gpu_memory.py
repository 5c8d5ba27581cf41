"""The GPU memory that a model holds, beside PyTorch's, and whether it stays level as sizes change."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

import gpurt
from bench import runners
from bench.export import exported
from bench.machine import used_mb
from bench.networks import HEADLINE, NETWORKS
from bench.targets import LEVEL_MB

SIZES = 1000


def held(runner, job):
    before = used_mb(job.device)
    with runners.RUNNERS[runner](job) as work:
        for _ in range(3):
            start = time.perf_counter()
            work.call()
            work.synchronize()
        return (time.perf_counter() - start) * 1e3, used_mb(job.device) - before


@pytest.mark.parametrize("name", HEADLINE)
def test_peak_memory(name, gpu, timed_precision, record):
    job = runners.Job(exported(name), NETWORKS[name].inputs(32, NETWORKS[name].size, 0), gpu, timed_precision, name)
    megabytes = {}
    for runner in ("gpurt", "torch_eager"):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            milliseconds, megabytes[runner] = fresh.submit(held, runner, job).result()
        record(f"{name}:memory", runner, milliseconds, gpu_mb=megabytes[runner])
    assert megabytes["gpurt"] <= megabytes["torch_eager"]


@pytest.mark.parametrize("name", HEADLINE)
def test_level_memory(name, gpu, timed_precision, record):
    network, random = NETWORKS[name], np.random.default_rng(0)
    model, largest = gpurt.load(exported(name), gpu, timed_precision), network.inputs(8, network.size, 0)
    model.run(largest)
    level, times = used_mb(gpu), []
    for batch, size in zip(random.integers(1, 9, SIZES), random.integers(33, network.size + 1, SIZES), strict=True):
        inputs = {key: x[:batch, ..., :size, :size] if x.ndim > 2 else x[:batch, :size] for key, x in largest.items()}
        start = time.perf_counter()
        model.run(inputs)
        times.append((time.perf_counter() - start) * 1e3)
    growth = used_mb(gpu) - level
    record(f"{name}:level", "gpurt", np.median(times).item(), growth_mb=growth)
    assert growth <= LEVEL_MB
