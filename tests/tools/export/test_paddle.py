"""A fully connected Paddle model, from the command to an interpreter that has nothing but NumPy."""

import os
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest

USER = """
import importlib.util, platform, sys
sys.path[:0] = sys.argv[2:]
assert not any(map(importlib.util.find_spec, ["gpurt", "onnx", "onnx_ir", "ml_dtypes"]))
import numpy as np
import classifier

given = np.load(sys.argv[1])
predictor = classifier.Predictor()
predictor.init()
tensor = predictor.get_input(0)
tensor.resize((1, 100))
tensor.mutable_data()[...] = given["x1"]
predictor.run()
np.savez("results.npz", y1=predictor.get_output(0).data(), y100=classifier.run(given["x100"]))
print(platform.machine())
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fully connected")
    with tarfile.open(Path(__file__).parent / "fixtures/fully_connected.tar.xz") as archive:
        for member in archive:
            (folder / Path(member.name).name).write_bytes(archive.extractfile(member).read())
    command = ["export", folder / "model.pdmodel", "--format", "python", "-o", folder / "classifier"]
    printed = subprocess.check_output([sys.executable, "-m", "gpurt", *command], text=True)
    assert "import classifier" in printed
    return folder


def check_against_paddle(folder, python, paths, scratch):
    """Gives the kind of machine that it ran on."""
    command = [*python, "-I", "-S", "-c", USER, folder / "expected.npz", *paths]
    machine = subprocess.check_output(command, cwd=scratch, text=True).strip()
    results, expected = np.load(scratch / "results.npz"), np.load(folder / "expected.npz")
    for name, shape in (("y1", (1, 500)), ("y100", (100, 500))):
        assert (results[name].shape, results[name].dtype) == (shape, np.float32)
        assert np.abs(results[name] - expected[name]).max() <= 1e-6 * np.abs(expected[name]).max()
    return machine


def test_with_only_numpy(folder, only_numpy, tmp_path):
    check_against_paddle(folder, [sys.executable], [folder / "classifier", only_numpy], tmp_path)


@pytest.mark.network
def test_installed_by_pip(folder, only_numpy, tmp_path):
    install = ["install", "--quiet", "--no-deps", "--target", only_numpy, folder / "classifier"]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    check_against_paddle(folder, [sys.executable], [only_numpy], tmp_path)


@pytest.mark.skipif("GPURT_ARM64_ROOT" not in os.environ, reason="make test-arm runs it")
def test_arm64(folder, tmp_path):
    root = Path(os.environ["GPURT_ARM64_ROOT"])
    python = ["qemu-aarch64-static", "-L", root, root / "usr/bin/python3"]
    assert check_against_paddle(folder, python, [folder / "classifier", root / "site"], tmp_path) == "aarch64"
