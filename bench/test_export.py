"""Exported CPU packages: their results and speed against the runtime, and their start against a bare NumPy's."""

import importlib
import statistics
import subprocess
import sys
import time

import numpy as np
import pytest

import gpurt
from bench import ocr
from bench.export import exported
from gpurt.tools.export import export_python

MOBILENET_SHAPES = [(1, 3, 224, 224), (2, 3, 160, 192), (3, 3, 97, 131)]
ROUNDS = 21


@pytest.fixture(params=["mobilenet_v2", "ocr_rec"])
def subject(request, device, tmp_path):
    """The package's name, the model's path, and inputs of three sizes. The package is in `tmp_path / name`."""
    if device != "cpu":
        pytest.skip("it measures the CPU; pass --device cpu")
    if request.param == "mobilenet_v2":
        random = np.random.default_rng(0)
        path = exported("mobilenet_v2")
        inputs = [random.standard_normal(shape, np.float32) for shape in MOBILENET_SHAPES]
    elif (path := ocr.find("rec")) is not None:
        inputs = [ocr.pages("rec", shape) for shape in ocr.SHAPES["rec"]]
    else:
        pytest.skip(f"{ocr.VARIABLE} does not name a folder with PP-OCR's ONNX files")
    return export_python(str(path), tmp_path / request.param), path, inputs


def medians_in_turn(calls):
    """Milliseconds. Taking turns spreads the machine's drift over all the calls."""
    times = {name: [] for name in calls}
    for _ in range(1 + ROUNDS):
        for name, call in calls.items():
            start = time.perf_counter()
            call()
            times[name].append((time.perf_counter() - start) * 1e3)
    return {name: statistics.median(each[1:]) for name, each in times.items()}


def test_exported_call(subject, record, tmp_path, monkeypatch):
    name, path, inputs = subject
    monkeypatch.syspath_prepend(tmp_path / name)
    package, model = importlib.import_module(name), gpurt.load(path, device="cpu")
    for x in inputs:
        expected = model(x)
        np.testing.assert_allclose(package.run(x), expected, rtol=0, atol=1e-5 * np.abs(expected).max())
    calls = {"gpurt": lambda: package.run(inputs[0]), "runtime": lambda: model(inputs[0])}
    for runner, milliseconds in medians_in_turn(calls).items():
        record(f"exported_{name}:1", runner, milliseconds)


def test_exported_start(subject, record, tmp_path):
    name = subject[0]

    def python(*arguments):
        return subprocess.check_output([sys.executable, *arguments], cwd=tmp_path / name, text=True)

    python("-m", "compileall", "-q", ".")  # As pip does when it installs the package.
    start = f"import {name}; {name}.Predictor().init()"
    assert python("-c", f"{start}; import sys; print({{'gpurt', 'onnx', 'ml_dtypes'}} & set(sys.modules))") == "set()\n"
    calls = {"gpurt": lambda: python("-c", start), "import numpy": lambda: python("-c", "import numpy")}
    for runner, milliseconds in medians_in_turn(calls).items():
        record(f"exported_{name}:start", runner, milliseconds)
