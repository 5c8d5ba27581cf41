"""`gpurt doctor`, on sound machines and on ones that are broken in the ways that users meet."""

import json
import os
import sys
import time
from functools import partial

import numpy as np
import pytest

from gpurt.device import driver
from gpurt.numpy_ops.registry import OPERATORS
from gpurt.runtime.cpu.kernels.elementwise import KERNELS
from gpurt.tools.doctor import checks, examination
from gpurt.tools.doctor.examination import Finding


def check(name):
    return examination.attempt(checks.CHECKS[name])


def pretend_installed(monkeypatch, *names):
    packages = [type("Distribution", (), {"name": name}) for name in names]
    monkeypatch.setattr(checks.importlib.metadata, "distributions", lambda: packages)


def test_this_machine_is_sound(command, emulated):
    result = command("doctor", "--json")
    found = json.loads(result.out)["checks"]
    assert list(found) == ["CPU", "Driver", "NVRTC", "Self-check", "GPU", "CuPy", "cuBLAS", "TensorRT", "ONNX Runtime"]
    assert [found[name]["status"] for name in ("CPU", "NVRTC")] == ["ok", "ok"]
    if emulated and found["Driver"]["status"] == "absent":
        assert (result.status, found["GPU"]["status"], found["ONNX Runtime"]["status"]) == (0, "skipped", "ok")


def test_each_gpu_runs_a_model_and_one_too_old_is_named(cuda, emulator):
    before = emulator.graph_replays
    found = check("GPU")
    assert found.status == "ok" and emulator.graph_replays > before
    assert found.detail.count("ran a model right") == 4 and "cuda:4" in found.detail
    assert [check(name).status for name in ("Driver", "NVRTC", "CuPy")] == ["ok"] * 3


def test_a_wrong_answer_fails(monkeypatch):
    monkeypatch.setitem(KERNELS, "Tanh", lambda *_: False)  # Which leaves it to the op below.
    monkeypatch.setitem(OPERATORS, "Tanh", OPERATORS["Sin"])
    found = check("CPU")
    assert found.status == "failed" and "wrong by" in found.detail and found.fix.startswith("pip install")


def test_a_wrong_product_fails(cuda, cupy, monkeypatch):
    monkeypatch.setattr(cupy.ndarray, "__matmul__", lambda a, b: cupy.asarray(np.zeros(a.shape)), raising=False)
    assert "wrong by" in check("cuBLAS").detail


@pytest.mark.parametrize("name", ["CuPy", "NVRTC"])
def test_packages_newer_than_the_driver_are_replaced(monkeypatch, name):
    monkeypatch.setattr(driver, "installed_version", lambda: 12040)
    monkeypatch.setattr(checks.compiler, "version", lambda: (13, 0))
    pretend_installed(monkeypatch, "cupy_cuda13x", "cuda-bindings", "numpy")
    found = check(name)
    assert found.status == "failed" and "stops at CUDA 12" in found.detail
    assert found.fix == 'pip uninstall -y cuda-bindings cupy-cuda13x && pip install "gpurt[cuda12]"'


@pytest.mark.parametrize(("version", "status"), [(None, "absent"), (13000, "failed")])
def test_missing_gpu_packages_matter_only_with_a_driver(monkeypatch, version, status):
    monkeypatch.setattr(driver, "installed_version", lambda: version)
    pretend_installed(monkeypatch)
    assert check("NVRTC") == Finding(status, "cuda-bindings is not installed.", 'pip install "gpurt[cuda13]"')


def test_an_old_driver(monkeypatch):
    monkeypatch.setattr(driver, "installed_version", lambda: 11080)
    assert (check("Driver").status, check("GPU").status) == ("failed", "skipped")
    assert "CUDA 11.8" in check("Driver").detail


@pytest.mark.parametrize(
    ("name", "builds"),
    [("CuPy", ("cupy-cuda12x", "cupy-cuda13x")), ("ONNX Runtime", ("onnxruntime", "onnxruntime-gpu"))],
)
def test_two_builds_of_one_package(monkeypatch, name, builds):
    pretend_installed(monkeypatch, *builds)
    found = check(name)
    assert found.status == "failed" and found.fix.startswith(f"pip uninstall -y {' '.join(builds)} && pip install")


def test_optional_backends_may_be_absent(monkeypatch):
    for module in ("onnxruntime", "tensorrt", "tensorrt_rtx", "tensorrt_rtx_bindings"):
        monkeypatch.setitem(sys.modules, module, None)
    pretend_installed(monkeypatch)
    assert (check("TensorRT").status, check("TensorRT").fix) == ("absent", 'pip install "gpurt[tensorrt]"')
    assert check("ONNX Runtime").status == "absent"


def test_a_crash_fails_its_own_check_alone(command, monkeypatch):
    mend = partial(str, "mend it")
    trials = {"crashes": partial(os._exit, 9), "works": partial(Finding, "ok", "Fine.")}
    monkeypatch.setattr(checks, "CHECKS", {name: (trial, mend) for name, trial in trials.items()})
    result = command("doctor")
    assert result.status == 1
    assert [" ".join(line.split()) for line in result.out.splitlines()] == [
        "crashes failed Trying it crashed the process (exit status 9).",
        "Run: mend it",
        "works ok Fine.",
    ]


def test_a_hang_is_ended(monkeypatch):
    monkeypatch.setattr(examination, "PATIENCE_SECONDS", 0.1)
    ((_, found),) = examination.examine({"hangs": (partial(time.sleep, 3600), str)})
    assert found.status == "failed" and "no answer" in found.detail
