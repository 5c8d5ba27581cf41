"""Compiled functions against plain CuPy, and the row kernels against the speed of a copy."""

import numpy as np
import pytest

import gpurt
from bench.agreement import disagreement
from gpurt import ops
from gpurt.tools.profiling import timing

SHAPE = (32768, 2048)


def chain(x, y):
    """Eight elementwise ops and a reduction."""
    return np.maximum(np.tanh(x * 0.5 + y) * x - np.exp(-y), 0.1).sum(-1)


def layer_norm(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


WORKLOADS = {
    "chain": (2, gpurt.compile(chain), chain, "cupy", chain),
    # A copy moves as many bytes as these must, so its time over theirs is their share of the bandwidth.
    "layer_norm": (1, lambda x: ops.layer_norm(x, SHAPE[-1]), layer_norm, "copy", lambda x: x.copy()),
    "softmax": (1, ops.softmax, softmax, "copy", lambda x: x.copy()),
}


@pytest.fixture
def timed_precision():
    return "fp32"


@pytest.mark.parametrize("name", WORKLOADS)
def test_array_function(name, gpu, record, pytestconfig):
    import cupy

    count, ours, reference, peer_name, peer = WORKLOADS[name]
    inputs = np.random.default_rng(0).standard_normal((count, *SHAPE), np.float32)
    with cupy.cuda.Device(int(gpu.removeprefix("cuda:"))):
        arrays, wait = list(map(cupy.asarray, inputs)), cupy.cuda.get_current_stream().synchronize
        assert disagreement(ours(*arrays).get(), reference(*inputs), "fp32") is None
        for runner, function in (("gpurt", ours), (peer_name, peer)):
            work = timing.Work(lambda function=function: function(*arrays), wait)
            record(f"arrays:{name}", runner, timing.measure(work, pytestconfig.getoption("--seconds")).median)
