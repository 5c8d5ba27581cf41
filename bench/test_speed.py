"""Time gpurt and each of its peers on each workload, once their outputs have been checked."""

import functools

import numpy as np
import pytest
import torch

import gpurt
from bench import machine, ocr, runners
from bench.agreement import disagreement
from bench.export import exported
from bench.networks import HEADLINE, NETWORKS, build, sentences
from gpurt.support.fast_paths import FastPath
from gpurt.tools.profiling import timing
from gpurt.tools.profiling.roofline import profile

OCR_SHAPES = {"ocr_rec:6": (6, 3, 48, 320), "ocr_det:1": (1, 3, 640, 640), "ocr_det_960:1": (1, 3, 960, 960)}


def pytest_generate_tests(metafunc):
    if "runner" not in metafunc.fixturenames:
        return
    if machine.choose_device(metafunc.config.getoption("--device")) == "cpu":
        workloads = [*(f"{name}:{batch}" for name in HEADLINE for batch in (1, 32)), "minilm:8", *OCR_SHAPES]
        pairs = [(workload, runner) for workload in workloads for runner in runners.CPU_RUNNERS]
    else:
        pairs = [(f"{name}:{batch}", runner) for name in NETWORKS for batch in (1, 32) for runner in runners.RUNNERS]
        pairs += [(f"{name}:{n}:host", runner) for name in HEADLINE for n in (1, 32) for runner in runners.HOST_RUNNERS]
        pairs += [(workload, runner) for workload in OCR_SHAPES for runner in runners.FILE_RUNNERS]
    metafunc.parametrize(("workload", "runner"), pairs)


@functools.lru_cache(maxsize=2)
def reference(name, batch, seed):
    """A model's file, inputs for it, and their float32 result on the CPU."""
    if name in NETWORKS:
        inputs = NETWORKS[name].inputs(batch, NETWORKS[name].size, seed)
        return exported(name), inputs, build(name)(*map(torch.from_numpy, inputs.values())).numpy()
    if name == "minilm":
        path = pytest.importorskip("huggingface_hub").hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
        inputs = sentences(batch, 128, seed)
        inputs["token_type_ids"] = np.zeros_like(inputs["input_ids"])
    elif (path := ocr.find(kind := name.split("_")[1])) is not None:
        inputs = {"x": np.roll(ocr.pages(kind, OCR_SHAPES[f"{name}:{batch}"]), 37 * seed, axis=-1)}
    else:
        pytest.skip(f"{ocr.VARIABLE} does not name a folder with PP-OCR's ONNX files")
    backend = "onnxruntime" if machine.has("onnxruntime") else "native"
    return path, inputs, gpurt.load(path, "cpu", backend=backend)(**inputs)


@pytest.fixture
def timed(device, timed_precision, benchmark, pytestconfig):
    """Checks and times a runner on a workload, and gives its job and its timing."""

    def run(workload, runner):
        name, batch, *on_host = workload.split(":")
        path, inputs, expected = reference(name, int(batch), 0)
        *_, unrelated = reference(name, int(batch), 1)

        def check(work):
            result = work.call()
            work.synchronize()
            output = runners.to_host(result)
            assert disagreement(output, expected, timed_precision) is None
            assert disagreement(output, unrelated, timed_precision), "the comparison cannot tell two inputs apart"

        benchmark.group = workload
        job = runners.Job(path, inputs, device, timed_precision, name, bool(on_host))
        with runners.RUNNERS[runner](job) as work:
            check(work)
            seconds = pytestconfig.getoption("--seconds")
            result = timing.measure(work, seconds, lambda lap, rounds: benchmark.pedantic(lap, rounds=rounds))
            check(work)  # A replayed call takes another path than a first one.
        return job, result

    return run


def test_speed(workload, runner, timed, benchmark, record):
    job, result = timed(workload, runner)
    further = {"p99_ms": result.percentile_99} if result.rounds >= 100 else {}
    if runner == "gpurt" and not job.on_host:
        model = gpurt.load(job.path, job.device, job.precision)
        further["roofline"] = profile(model, job.inputs, seconds=0).floor_ms / result.median
    if not benchmark.disabled:
        record(workload, runner, result.median, **further)


@pytest.mark.parametrize("experiment", ["", *(each.value for each in FastPath), "all"])
@pytest.mark.parametrize("workload", [*(f"{name}:{batch}" for name in HEADLINE for batch in (1, 32)), *OCR_SHAPES])
def test_experiment(workload, experiment, gpu, timed, benchmark, record, monkeypatch):
    monkeypatch.setenv("GPURT_EXPERIMENTS", f"none,{experiment}".replace("none,all", "all"))
    _, result = timed(workload, "gpurt")
    if not benchmark.disabled:
        record(f"{workload}:experiments", experiment or "gpurt", result.median)
