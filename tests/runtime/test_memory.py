"""What loading takes, and what a dropped model and `release_memory` give back."""

import gc
import pickle
import tracemalloc

import numpy as np
import onnx
import pytest

import gpurt
from gpurt.build import cache as plan_cache
from gpurt.support import mapped
from tests.backends import networks_cases as networks
from tests.comparison import assert_matches

SIDE, LAYERS = 512, 10
WEIGHT_BYTES = LAYERS * SIDE * SIDE * 4


@pytest.fixture
def no_collector():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


def heavy(as_nodes):
    def build(g):
        x = g.input("n", SIDE)
        for _ in range(LAYERS):
            weight = g.weight(SIDE, SIDE)
            x = g.MatMul(x, g.Transpose(g.Constant(value=onnx.numpy_helper.from_array(weight)) if as_nodes else weight))
        return x

    return build


@pytest.mark.parametrize("as_nodes", [False, True])
def test_weights_are_held_once_and_go_with_the_model(as_nodes, subject, device, no_collector, monkeypatch):
    monkeypatch.setattr(mapped, "_SPILL_ALLOWANCE", 0)
    network = subject(heavy(as_nodes))
    network.load(device)  # For the imports and the kernels.

    def measure():
        tracemalloc.start()
        try:
            model = network.load(device)
            held, peak = tracemalloc.get_traced_memory()
            del model
            return tracemalloc.get_traced_memory()[0], held, peak
        finally:
            tracemalloc.stop()

    left, held, peak = min(measure(), measure())  # One of the interpreter's own tables may grow during a load.
    assert left < 0.05 * WEIGHT_BYTES < WEIGHT_BYTES < held <= peak < 1.3 * WEIGHT_BYTES


def test_weights_that_waited_in_a_file_are_right(subject, cuda, monkeypatch):
    monkeypatch.setattr(mapped, "_SPILL_ALLOWANCE", 0)
    monkeypatch.setattr(mapped, "_LEAST_SPILLED", 1)
    monkeypatch.setattr(mapped, "_SPILL_FILE_BYTES", 10_000)
    network = subject(networks.classifier)
    inputs = network.inputs(n=1, h=12, w=9)
    assert_matches(network.load(cuda)(*inputs), network.expected(*inputs))


def test_weights_stay_in_memory_where_no_file_can_be_made(monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "missing"))
    data = np.ones(5 << 20, np.uint8)
    assert mapped.Spill()(data) is data


@pytest.mark.parametrize("form", ["cold", "warm", "pickled", "compiled", "failed"])
def test_a_dropped_model_frees_the_gpu_at_once(form, subject, cuda, emulator, no_collector, monkeypatch):
    network = subject(networks.text_encoder)
    inputs = network.inputs(n=2, s=5)
    before = (emulator.live_bytes, emulator.pinned_bytes)
    if form == "warm":
        monkeypatch.setattr(plan_cache, "LEAST_BYTES", 0)
        monkeypatch.delenv("GPURT_GRAPH_CACHE", raising=False)
        network.load(cuda)
    model = network.load(cuda)
    if form == "pickled":
        model = pickle.loads(pickle.dumps(model))
    elif form == "compiled":
        model, inputs = gpurt.compile(lambda x: np.tanh(x @ np.eye(8, dtype="f")), device=cuda), [np.ones((2, 8), "f")]
    elif form == "failed":
        try:
            model(inputs[0] + 10**6, *inputs[1:])
            pytest.fail("the index was taken")
        except gpurt.Error:
            pass
    for _ in range(3):
        model(*inputs)
    assert emulator.live_bytes > before[0]
    del model
    assert (emulator.live_bytes, emulator.pinned_bytes) == before


def test_release_memory_gives_back_what_an_outsize_input_took(layers, cuda, emulator, no_collector):
    model, (small,) = layers.load(cuda), layers.inputs(n=1, w=2)
    model(small)
    usual = emulator.live_bytes
    model(*layers.inputs(n=4, w=500))
    outsize = emulator.live_bytes
    assert (outsize - usual) * 0.99 < model.release_memory() <= outsize - emulator.live_bytes
    assert_matches(model(small), layers.expected(small))
    assert emulator.live_bytes <= usual


def test_the_cpu_keeps_nothing_to_release(layers):
    assert layers.load("cpu").release_memory() == 0
