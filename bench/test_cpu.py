"""The CPU backend against ONNX Runtime with equal threads, and a quantised file against its float one."""

import importlib.metadata
import os
import statistics
import time
from functools import partial

import numpy as np
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download

import gpurt
from bench import ocr
from tests.comparison import assert_all_match, cosine, reference_session

THREADS = sorted({1, os.cpu_count()})
MOST_IN_THE_MEAN, MOST_FOR_SILERO, MOST_FOR_QUANTISED = 1.5, 3, 1.3
_TURNS = 5


@pytest.fixture
def take_turns(device, record, pytestconfig):
    """Times two calls and gives the ratio. A machine drifts, so they alternate."""
    if device != "cpu":
        pytest.skip("it measures the CPU; pass --device cpu")

    def run(workload, threads, **calls):
        times = {name: [] for name in calls}
        for _ in range(_TURNS):
            for name, call in calls.items():
                time.sleep(0.1 * (threads > 1))  # Until the other's threads have stopped spinning.
                call()
                end = time.perf_counter() + pytestconfig.getoption("--seconds") / _TURNS
                while (start := time.perf_counter()) < end or not times[name]:
                    call()
                    times[name].append((time.perf_counter() - start) * 1e3)
        own, peer = medians = list(map(statistics.median, times.values()))
        for name, median in zip(calls, medians, strict=True):
            record(f"{workload}:threads={threads}", name, median)
        print(f"{workload} on {threads} thread(s): {own:.3f} ms, {own / peer:.2f} times {peer:.3f}")
        return own / peer

    return run


@pytest.fixture
def against_onnx_runtime(take_turns):
    def run(workload, path, inputs, threads):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        model, expected = gpurt.load(path, "cpu", threads=threads), session.run(None, inputs)
        assert_all_match(model.run(inputs), expected)
        calls = {"gpurt": partial(model.run, inputs), "onnxruntime": partial(session.run, None, inputs)}
        ratio = take_turns(workload, threads, **calls)
        assert_all_match(model.run(inputs), expected)  # A replay takes another path than a first call.
        return ratio

    return run


def minilm(name="model"):
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx")


def tokens(batch, length):
    random = np.random.default_rng(0)
    mask = (np.arange(length) < random.integers(length // 2, length * 7 // 8, (batch, 1))).astype(np.int64)
    ids = random.integers(1000, 30000, mask.shape) * mask
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(mask)}


@pytest.mark.parametrize("threads", THREADS)
def test_ocr_and_minilm(threads, against_onnx_runtime):
    if ocr.find("det") is None:
        pytest.skip(f"{ocr.VARIABLE} does not name a folder with PP-OCR's ONNX files")
    ratios = [
        against_onnx_runtime(f"ocr_{kind}:{shape[0]}", ocr.find(kind), {"x": ocr.pages(kind, shape)}, threads)
        for kind, shape in {"det": (1, 3, 640, 640), "cls": (6, 3, 48, 192), "rec": (6, 3, 48, 320)}.items()
    ]
    ratios.append(against_onnx_runtime("minilm:8", minilm(), tokens(8, 128), threads))
    print(f"The geometric mean is {statistics.geometric_mean(ratios):.2f}")
    assert statistics.geometric_mean(ratios) <= MOST_IN_THE_MEAN


@pytest.mark.parametrize("threads", THREADS)
def test_silero(threads, against_onnx_runtime):
    path = importlib.metadata.distribution("silero-vad").locate_file("silero_vad/data/silero_vad.onnx")
    audio, state = (np.random.default_rng(0).normal(0, 0.1, shape).astype("f") for shape in ((1, 576), (2, 1, 128)))
    inputs = {"input": audio, "state": state, "sr": np.array(16_000)}
    assert against_onnx_runtime("silero:1", str(path), inputs, threads) <= MOST_FOR_SILERO


@pytest.mark.parametrize("threads", THREADS)
def test_quantised_minilm(threads, take_turns):
    path = minilm("model_quantized")
    quantised, floats = (gpurt.load(each, "cpu", threads=threads) for each in (path, minilm()))
    reference, ratios = reference_session(path), []
    for batch, length in ((1, 16), (1, 128), (8, 128)):
        inputs = tokens(batch, length)
        # The products are exact, but a float's last bit can move an activation to the next step.
        assert cosine(quantised(**inputs), reference.run(None, inputs)[0]) > 0.99
        calls = {"gpurt": partial(quantised.run, inputs), "gpurt_fp32": partial(floats.run, inputs)}
        ratios.append(take_turns(f"minilm_int8:{batch}x{length}", threads, **calls))
    assert max(ratios) <= MOST_FOR_QUANTISED
