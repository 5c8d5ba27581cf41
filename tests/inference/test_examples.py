"""The programs in examples/paddle, against Paddle's own results."""

import os
import subprocess
import sys

import numpy as np
import pytest

from examples.paddle import as_in_paddleocr, clones, onnxruntime_mobilenet, saved_layer, zero_copy
from tests.comparison import assert_matches
from tests.inference.fixtures.samples import WIDTHS, sample
from tests.inference.recognizer import assert_scores, line

PADDLEX = "paddlex==3.7.2"


def test_mobilenet_through_onnxruntime(exported, capsys):
    scores = onnxruntime_mobilenet.classify(exported / "mobilenet_v2", sample((1, 3, 224, 224)))
    expected = np.load(exported / "mobilenet_v2/expected.npz")["224"]
    assert expected.shape == (1, 1000)
    assert_matches(scores, expected)
    printed = capsys.readouterr().out
    assert "{'inputs': [-1, 3, 224, 224]}" in printed
    rows = dict(map(str.strip, row.split("|")[1:3]) for row in printed.splitlines() if row.startswith("|"))
    assert (rows["cpu_math_thread"], rows["use_onnxruntime"]) == ("2", "true")


def test_zero_copy(exports, use_gpu):
    for scores in zero_copy.recognize(exports["desc"] / "recognizer", line(512), use_gpu):
        assert isinstance(scores, np.ndarray) != use_gpu
        assert_scores(scores, exports["desc"], 512)


def test_saved_layer(exported, use_gpu):
    expected = np.load(exported / "layer/expected.npz")
    for result, name in zip(
        saved_layer.call_both(exported / "layer/layer", use_gpu), ("forward", "infer"), strict=True
    ):
        assert result.shape == expected[name].shape
        np.testing.assert_allclose(result, expected[name], rtol=0, atol=1e-6 * np.abs(expected[name]).max())


def test_clones(exported, use_gpu):
    results = clones.read_in_parallel(exported / "recognizer", list(map(line, WIDTHS)), use_gpu)
    for scores, width in zip(results, WIDTHS, strict=True):
        assert_scores(scores, exported, width)


def test_as_in_paddleocr(exports, use_gpu):
    predictor = as_in_paddleocr.create(exports["pir"] / "recognizer", use_gpu)
    for scores, width in zip(as_in_paddleocr.read(predictor, map(line, (100, 16))), (100, 16), strict=True):
        assert_scores(scores, exports["pir"], width)


@pytest.fixture(scope="session")
def paddlex_folder(pytestconfig, tmp_path_factory):
    """PaddleX pins old versions of what it needs, so it stays apart from the tests' own packages."""
    folder = pytestconfig.rootpath / "build" / PADDLEX.replace("==", "-")
    if not folder.exists():
        folder.parent.mkdir(exist_ok=True)
        draft = folder.with_name(f"{folder.name}.{os.getpid()}")
        subprocess.run([sys.executable, "-m", "uv", "pip", "install", "-q", "--target", draft, PADDLEX], check=True)
        draft.rename(folder)
    return folder


@pytest.mark.network
def test_under_paddlex(exports, paddlex_folder, emulated, tmp_path, pytestconfig):
    np.save(tmp_path / "line.npy", line(71))
    program = f"""
import sys, numpy as np
sys.path.append(sys.argv[1])
from examples.paddle.under_paddlex import run
if {emulated}:
    from tests.emulator import install
    install()
np.save(sys.argv[4], [run(sys.argv[2], np.load(sys.argv[3]), use_gpu) for use_gpu in (False, True)])
assert not {emulated} or install().graph_replays > 0
"""
    arguments = paddlex_folder, exports["pir"] / "recognizer", tmp_path / "line.npy", tmp_path / "scores.npy"
    # Otherwise importing PaddleX tries each of its model hosts.
    settings = {"PADDLE_PDX_CACHE_HOME": str(tmp_path), "PADDLE_PDX_DISABLE_MODEL_SOURCE_CHECK": "True"}
    command = [sys.executable, "-c", program, *arguments]
    finished = subprocess.run(
        command, cwd=pytestconfig.rootpath, env=os.environ | settings, capture_output=True, text=True
    )
    assert finished.returncode == 0, finished.stderr
    for scores in np.load(tmp_path / "scores.npy"):
        assert_scores(scores, exports["pir"], 71)
