"""Time gpurt and each of its peers on each workload, once their outputs have been checked."""

import functools

import torch

from bench import machine, runners
from bench.agreement import disagreement
from bench.networks import NETWORKS, build
from gpurt import timing

WORKLOADS = [f"{name}:{batch}" for name in NETWORKS for batch in (1, 32)]


def pytest_generate_tests(metafunc):
    on_cpu = machine.choose_device(metafunc.config.getoption("--device")) == "cpu"
    metafunc.parametrize("workload", WORKLOADS)
    metafunc.parametrize("runner", runners.CPU_RUNNERS if on_cpu else runners.GPU_RUNNERS)


@functools.lru_cache(maxsize=2)
def reference(name, batch, seed):
    """Inputs, and what PyTorch makes of them in float32 on the CPU."""
    inputs = NETWORKS[name].inputs(batch, NETWORKS[name].size, seed)
    return inputs, build(name)(*map(torch.from_numpy, inputs.values())).numpy()


def test_speed(workload, runner, device, timed_precision, benchmark, record, pytestconfig):
    name, batch = workload.split(":")
    inputs, expected = reference(name, int(batch), 0)
    _, unrelated = reference(name, int(batch), 1)

    def check(work):
        result = work.call()
        work.synchronize()
        output = runners.to_host(result)
        assert disagreement(output, expected, timed_precision) is None
        assert disagreement(output, unrelated, timed_precision), "the comparison cannot tell two inputs apart"

    benchmark.group = workload
    with runners.RUNNERS[runner](name, inputs, device, timed_precision) as work:
        check(work)
        seconds = pytestconfig.getoption("--seconds")
        result = timing.measure(work, seconds, lambda lap, rounds: benchmark.pedantic(lap, rounds=rounds))
        check(work)  # A replayed call takes another path than a first one.
    if not benchmark.disabled:
        record(workload, runner, result.median)
