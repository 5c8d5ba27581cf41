"""The `gpurt` command, and the timing code behind `gpurt bench`."""

import errno
import io
import json
import os
import stat
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnx.parser
import pytest

import gpurt
from gpurt.tools.profiling import timing

X = np.arange(6, dtype=np.float32).reshape(2, 3)
Y = np.array([[1, -2, 3], [0, 5, -6]], np.float32)
INPUTS = ("--input", "x=x.npy", "--input", "y=y.npy")


def save_model(text, path="model.onnx"):
    onnx.save(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> graph {text}'), path)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_model(
        "(float[n, 3] x, float[n, 3] y) => (float[n, 3] sum, float[n, 3] file) {sum = Add(x, y) file = Mul(x, y)}"
    )
    np.save("x.npy", X)
    np.save("y.npy", Y)


@pytest.fixture
def command(command):
    return lambda *arguments, device="cpu": command(*arguments, "--device", device)


def assert_saved(path, **expected):
    with np.load(path) as saved:
        assert list(saved) == list(expected)
        for name, array in expected.items():
            np.testing.assert_array_equal(saved[name], array, strict=True)


def assert_refused(result, *fragments):
    assert (result.status, result.out) == (1, "")
    assert result.err.startswith("gpurt: error: ")
    for fragment in fragments:
        assert fragment in result.err


def test_run_saves_and_lists_every_output(command):
    result = command("run", "model.onnx", *INPUTS, "--output", "results")
    assert (result.status, result.out) == (0, "sum: float32 (2, 3)\nfile: float32 (2, 3)\n")
    assert_saved("results", sum=X + Y, file=X * Y)


def test_run_on_a_gpu(command, cuda):
    assert command("run", "model.onnx", *INPUTS, "-o", "out.npz", "--precision", "fp16", device=cuda).status == 0
    assert_saved("out.npz", sum=X + Y, file=X * Y)


def test_inputs_as_people_save_them(command, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    np.save("a=b c.npy", np.asfortranarray(X.astype(">f8")))
    assert command("run", "model.onnx", "-i", "x=a=b c.npy", "-i", "y=~/y.npy", "-o", "out.npz").status == 0
    assert_saved("out.npz", sum=X + Y, file=X * Y)


def test_names_and_paths_are_not_markup(command):
    save_model('(float[2, 3] "[/x]") => (float[2, 3] "[bold]a/b") {"[bold]a/b" = Neg("[/x]")}')
    assert command("run", "model.onnx", "-i", "[/x]=x.npy", "-o", "out.npz").out == "[bold]a/b: float32 (2, 3)\n"
    assert_saved("out.npz", **{"[bold]a/b": -X})
    assert_refused(command("run", "[red]no[/blue].onnx"), "[red]no[/blue].onnx")
    mistake = command("bench", "model.onnx", "--[/red]")
    assert mistake.status == 2
    assert "[/red]" in mistake.err


def test_bfloat16_is_saved_as_float32(command):
    save_model("(float[2, 3] x) => (bfloat16[2, 3] y) {y = Cast<to = 16>(x)}")
    assert command("run", "model.onnx", "-i", "x=x.npy", "-o", "out.npz").status == 0
    assert_saved("out.npz", y=X)


def test_a_sequence_cannot_be_saved(command):
    save_model("(float[2, 3] x) => (seq(float[2, 3]) y) {y = SequenceConstruct(x, x)}")
    assert_refused(command("run", "model.onnx", "-i", "x=x.npy", "-o", "out.npz"), "holds only tensors", "'y'")


class LeavesATrace:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def test_nothing_is_unpickled(command):
    np.save("x.npy", np.array([LeavesATrace()]), allow_pickle=True)
    assert_refused(command("run", "model.onnx", *INPUTS), "numeric array", "x.npy")
    assert not Path("unpickled").exists()


@pytest.mark.parametrize("keep", [0, 5, 20, -4])
def test_a_cut_input_file(command, keep):
    Path("x.npy").write_bytes(Path("x.npy").read_bytes()[:keep])
    assert_refused(command("run", "model.onnx", *INPUTS), "x.npy", "numpy.save")


@pytest.mark.parametrize(
    ("arguments", "fragment"),
    [
        (("missing.onnx", *INPUTS), "missing.onnx"),
        (("x.npy", *INPUTS), "x.npy"),
        (("model.onnx", "-i", "x.npy"), "NAME=FILE.npy"),
        (("model.onnx", "-i", "x=missing.npy"), "missing.npy"),
        (("model.onnx", "-i", "x=model.onnx"), "numpy.save"),
        (("model.onnx", "-i", "x=x.npy"), "'y'"),
        (("model.onnx", *INPUTS, "-i", "x=y.npy"), "twice"),
        (("model.onnx", *INPUTS, "-i", "z=y.npy"), "'z'"),
        (("model.onnx", "-i", "x=x.npy", "-i", "y=flat.npy"), "rank"),
        (("model.onnx", *INPUTS, "--precision", "fp7"), "fp7"),
        (("model.onnx", *INPUTS, "-o", "nowhere/out.npz"), "no folder nowhere"),
        (("model.onnx", *INPUTS, "-o", "."), "is a folder"),
    ],
)
def test_a_failed_run_says_why_and_keeps_the_old_output(command, arguments, fragment):
    np.save("flat.npy", X.ravel())
    Path("out.npz").write_text("precious")
    assert_refused(command("run", "-o", "out.npz", *arguments), fragment)
    assert Path("out.npz").read_text() == "precious"


def test_a_full_disk_keeps_the_old_output(command, monkeypatch):
    def fill_up(file, *_, **__):
        file.write(b"half")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    Path("out.npz").write_text("precious")
    before = set(os.listdir())
    monkeypatch.setattr(np.lib.format, "write_array", fill_up)
    assert_refused(command("run", "model.onnx", *INPUTS, "-o", "out.npz"), "No space left")
    assert (Path("out.npz").read_text(), set(os.listdir())) == ("precious", before)


def test_a_replaced_output_keeps_its_link_and_its_mode(command):
    Path("private.npz").touch(0o600)
    Path("link.npz").symlink_to("private.npz")
    assert command("run", "model.onnx", *INPUTS, "-o", "link.npz").status == 0
    assert_saved("private.npz", sum=X + Y, file=X * Y)
    assert stat.S_IMODE(os.stat("private.npz").st_mode) == 0o600


def test_a_pipe_is_written_to_and_not_replaced(command):
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        assert command("run", "model.onnx", *INPUTS, "-o", "pipe").status == 0
        assert_saved(io.BytesIO(reader.read()), sum=X + Y, file=X * Y)


def test_an_error_has_no_traceback():
    arguments = [sys.executable, "-m", "gpurt", "run", "model.onnx", *INPUTS, "--device", "cuda:99"]
    finished = subprocess.run(arguments, capture_output=True, text=True)
    assert finished.returncode == 1
    assert finished.stderr.startswith("gpurt: error: ")
    assert "Traceback" not in finished.stderr


def test_help_does_not_import_onnx():
    arguments = [sys.executable, "-X", "importtime", "-m", "gpurt", "--help"]
    finished = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert "bench" in finished.stdout
    assert "gpurt.cli" in finished.stderr
    assert "onnx" not in finished.stderr


@pytest.mark.parametrize(("arguments", "rows"), [(("--shape", "y=4x3"), 4), (("--input", "x=x.npy"), 2)])
def test_bench_takes_shared_sizes_from_one_input(command, arguments, rows):
    result = command("bench", "model.onnx", *arguments, "--seconds", "0", "--precision", "fp16", "--json")
    report = json.loads(result.out)
    assert report["inputs"] == {"x": [rows, 3], "y": [rows, 3]}
    assert (report["device"], report["precision"], report["rounds"]) == ("cpu", "fp32", timing.LEAST_ROUNDS)
    assert 0 < report["fastest_ms"] <= report["median_ms"] <= report["percentile_90_ms"]


def test_bench_makes_up_valid_indices(command):
    save_model("(int64[4] ids) => (float[4] y) <float[2] table = {1, 2}> {y = Gather(table, ids)}")
    result = command("bench", "model.onnx", "--seconds", "0")
    assert result.out.startswith("model.onnx on cpu in fp32\nids: int64 (4,)\n")
    assert "over 5 calls" in result.out


@pytest.mark.parametrize(
    ("arguments", "fragment"),
    [
        ((), "--shape x=?x3"),
        (("--shape", "x=-1x3"), "1x3x224x224"),
        (("--shape", "z=1x3"), "['z']"),
        (("--shape", "x=1x4"), "Expected size 3"),
        (("--shape", "x=999999999999999999x3"), "smaller"),
        (("--shape", "x=1x3", "-i", "x=x.npy"), "only one"),
        (("--seconds", "nan"), "--seconds"),
    ],
)
def test_bench_refuses(command, arguments, fragment):
    assert_refused(command("bench", "model.onnx", *arguments), fragment)


def test_a_timed_call_stays_on_the_gpu(cuda, cupy):
    with timing.resident(gpurt.load("model.onnx", device=cuda), {"x": np.asfortranarray(X), "y": Y}) as work:
        result = work.call()["sum"]
        work.synchronize()
        assert isinstance(result, cupy.ndarray)
        np.testing.assert_array_equal(result.get(), X + Y)


def test_timing_counts_the_wait_and_leaves_out_the_warm_up(monkeypatch):
    clock = SimpleNamespace(now=0.0, queued=8.0)
    costs = iter([4.0, 2.0])

    def call():
        clock.now += 0.0625
        clock.queued += next(costs, 0.0625)

    def synchronize():
        clock.now, clock.queued = clock.now + clock.queued, 0

    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    result = timing.measure(timing.Work(call, synchronize), seconds=1)
    assert result == timing.Timing(
        first=4062.5, median=125, fastest=125, percentile_90=125, rounds=8, percentile_99=125, mean=125
    )
