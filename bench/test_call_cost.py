"""The host's share of a call: the time until `model(x)` returns, with no wait for the GPU."""

import importlib
import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

import gpurt
from bench import sweeps
from bench.graphs import WIDTH, save_graph
from bench.test_start import model_file
from gpurt.device import compiler
from gpurt.runtime import binding, recordings
from tests.emulator import await_own_graphs, install

CALLS, ROUNDS = 20, 200  # Too few in a row to fill the driver's queue.
SIZES, LATER_VISITS = 200, 100
LOADS = 10  # A shared machine halves its speed for seconds on end, and one visit takes a few hundredths.


def in_a_fresh_process(function, *arguments):
    """The emulator and a real driver cannot share one."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def milliseconds_to_queue(path, device, *, allocates=True):
    cupy = importlib.import_module("cupy")
    model = gpurt.load(path, device)
    with cupy.cuda.Device(int(device.removeprefix("cuda:"))):
        x = cupy.asarray(np.ones((1, WIDTH), np.float32))
        y = model(x)
        if not allocates:
            cupy.empty = lambda *_: y
        laps = []
        for _ in range(ROUNDS):
            cupy.cuda.get_current_stream().synchronize()
            start = time.perf_counter()
            for _ in range(CALLS):
                model(x)
            laps.append(time.perf_counter() - start)
    return statistics.median(laps) / CALLS * 1e3


def on_the_emulator(path):
    """Its CuPy is written in Python, so the output's allocation is left out."""
    with install().plugged_in():
        return milliseconds_to_queue(path, "cuda:0", allocates=False)


def test_call_cost(device, record, tmp_path):
    path = save_graph("chain", 8, tmp_path / "model.onnx")
    if device != "cpu":
        record("call:device", "gpurt", milliseconds_to_queue(path, device), "fp32")
        return
    record("call:emulator", "gpurt", milliseconds := in_a_fresh_process(on_the_emulator, path))
    assert milliseconds <= 0.02


def on_a_device_that_does_nothing(path, shapes):
    """The median milliseconds of a call at a size never seen, and at one seen. Each call's size is not the last's."""
    emulator = install()
    emulator.does_nothing, emulator.memory_limit = True, 1 << 40
    (idle,) = compiler.compile_kernels([binding._idle_kernel(0)], (9, 0))
    compiler.compile_kernels = lambda sources, _: [idle] * len(sources)
    cupy = importlib.import_module("cupy")
    specs, largest = gpurt.load(path, "cuda:0", "fp16").inputs, np.argmax(np.prod(shapes, axis=1))
    calls = [[cupy.empty(shape, spec.dtype) for spec in specs] for shape in shapes]
    output, first = cupy.empty(1, np.float32), calls.pop(largest)
    cupy.empty = lambda *_: output

    def visit(model):
        times = []
        for inputs in calls:
            start = time.perf_counter()
            model(*inputs)
            times.append(time.perf_counter() - start)
        return statistics.median(times) * 1e3

    def visits():
        model = gpurt.load(path, "cuda:0", "fp16")
        model(*first)  # So that the arena has grown.
        new, *_ = [visit(model) for _ in range(recordings.CALLS_FOR_OWN_GRAPH)]
        await_own_graphs()
        return new, statistics.median(visit(model) for _ in range(LATER_VISITS))

    return np.min([visits() for _ in range(LOADS)], axis=0).tolist()


@pytest.mark.parametrize("name", ["ocr_rec", "ocr_det", "bert_base"])
def test_call_cost_at_any_size(name, device, record):
    if device != "cpu":
        pytest.skip("it measures the host alone")
    shapes = [inputs[0].shape for inputs in sweeps.inputs_of(name, SIZES + 1)]
    new, seen = in_a_fresh_process(on_a_device_that_does_nothing, model_file(name), shapes)
    record(f"{name}:host_new", "gpurt", new, "fp16")
    record(f"{name}:host_seen", "gpurt", seen, "fp16")
    assert new <= 0.15 and seen <= 0.02
