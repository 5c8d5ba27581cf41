"""Applications that need PyTorch, each run as it is on ONNX Runtime and then on gpurt. `make test-applications`."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

# Hides the real package from the stand-in, as if it were not installed.
WITHOUT_THE_REAL_ONE = """
import runpy, sys
import gpurt.onnxruntime
gpurt.support.real_onnxruntime.find = lambda: None
gpurt.onnxruntime.install()
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


def results(starter, name, folder):
    quiet = {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "false", "YOLO_CONFIG_DIR": str(folder)}
    command = [sys.executable, *starter, Path(__file__).with_name("programs.py"), name]
    finished = subprocess.run(command, capture_output=True, text=True, cwd=folder, env=os.environ | quiet)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    with np.load(folder / "results.npz") as saved:
        return dict(saved)


@pytest.mark.parametrize("name", ["silero", "ultralytics", "optimum_features", "optimum_generate", "optimum_seq2seq"])
def test_it_gives_onnx_runtimes_results(name, tmp_path):
    expected = results([], name, tmp_path)
    assert expected.pop("runtime") == "onnxruntime" and all(array.size for array in expected.values())
    for starter in (["-m", "gpurt", "exec"], ["-c", WITHOUT_THE_REAL_ONE]):
        found = results(starter, name, tmp_path)
        assert found.pop("runtime") == "gpurt.onnxruntime" and found.keys() == expected.keys()
        for key, array in expected.items():
            allowed = 1e-4 * np.abs(array).max() if array.dtype.kind == "f" else 0
            np.testing.assert_allclose(found[key], array, rtol=0, atol=allowed, err_msg=key, strict=True)
