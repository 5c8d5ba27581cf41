"""A lower precision is held to float32's results on the user's samples, or else warns when it overflows."""

import json
import pickle

import numpy as np
import onnx
import pytest

import gpurt
from gpurt.runtime import overflow_watch
from tests.comparison import assert_matches

IDENTITY = np.eye(8, dtype=np.float32)
QUIET, LOUD = (np.full((2, 8), size, np.float32) for size in (0.5, 1e5))


@pytest.fixture
def fragile(subject):
    """Nothing in the graph says that its input may pass 65,504. Only the first layer has to read it."""
    return subject(lambda g: g.MatMul(g.Relu(g.MatMul(g.input("n", 8), IDENTITY / 128)), g.weight(8, 8)))


def test_the_fewest_layers_are_promoted_and_the_choice_is_kept(fragile, device, tmp_path):
    assert fragile.load(device, precision="fp16", samples=QUIET).precision_choice.layers == ()
    model = fragile.load(device, precision="fp16", samples=iter([QUIET, {"x0": LOUD}, (QUIET,)]))
    choice = model.precision_choice
    assert (choice.layers, choice.samples) == ((onnx.load(fragile.path).graph.node[0].name,), 3)
    assert 0 < choice.error < choice.tolerance and "On 3 sample(s)" in model.explain()
    choice.save(tmp_path / "choice.json")
    again = fragile.load(device, precision="fp16", keep_fp32=tmp_path / "choice.json")
    for each in (model, again, pickle.loads(pickle.dumps(again))):
        assert each.precision_choice == choice
        assert_matches(each(LOUD), fragile.expected(LOUD), "fp16")


def test_a_tighter_tolerance_promotes_more_of_a_model_with_two_inputs(subject):
    model = subject(lambda g: g.MatMul(g.Add(g.MatMul(g.input("n", 8), g.weight(8, 8)), g.input(8)), g.weight(8, 8)))
    samples = model.inputs(n=4)
    loose, tight = (
        gpurt.load(model.path.read_bytes(), "cpu", "bf16", samples=samples, tolerance=x) for x in (0.1, 1e-5)
    )
    assert (len(loose.precision_choice.layers), len(tight.precision_choice.layers)) == (0, 2)


def test_the_command_saves_a_choice_that_fits_only_its_weights_and_precision(fragile, command, tmp_path):
    np.save(tmp_path / "x.npy", LOUD)
    arguments = [fragile.path, "-i", f"x0={tmp_path / 'x.npy'}", "--device", "cpu", "--precision", "fp16"]
    path = tmp_path / "choice.json"
    assert command("compare", *arguments, "--save", path).status == 3
    assert command("compare", *arguments, "--keep-fp32", path).status == 0
    with pytest.raises(gpurt.Error, match="made for fp16, not bf16"):
        fragile.load("cpu", precision="bf16", keep_fp32=path)
    fragile.path.write_bytes(fragile.path.read_bytes().replace((IDENTITY / 128).tobytes(), IDENTITY.tobytes()))
    assert "made for other weights" in command("run", *arguments, "--keep-fp32", path).err


VERSION_1 = """{"format": "gpurt.precision", "version": 1, "precision": "fp16", "layers": ["a"], "tolerance": 0.02,
"error": 0, "samples": 2, "checksum": "14580a5b8597f43c"}"""


def test_version_1_as_windows_saves_it(tmp_path):
    (tmp_path / "choice").write_text(VERSION_1, "utf-8-sig", newline="\r\n")
    assert gpurt.PrecisionChoice.load(tmp_path / "choice").layers == ("a",)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"version": 2}, "found version 2"), ({"layers": [1]}, "'layers' is missing or"), ({"format": 0}, "another kind")],
)
def test_a_file_that_is_newer_or_damaged(change, message, tmp_path):
    (tmp_path / "choice").write_text(json.dumps(json.loads(VERSION_1) | change))
    with pytest.raises(gpurt.Error, match=message):
        gpurt.PrecisionChoice.load(tmp_path / "choice")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"samples": []}, "is empty"),
        ({"samples": "x.npy"}, "found str"),
        ({"samples": [QUIET, {"y": QUIET}]}, "Sample 2: No input is named 'y'"),
        ({"samples": QUIET[0]}, "Expected rank 2"),
        ({"samples": QUIET, "tolerance": -1}, "finite number of 0 or more"),
        ({"samples": QUIET, "precision": "fp32"}, "fp32 anyway"),
        ({"tolerance": 0.1}, "none were given"),
        ({"keep_fp32": "absent.json"}, "Cannot read the precision choice"),
    ],
)
def test_mistakes(options, message, fragile):
    with pytest.raises(gpurt.Error, match=message):
        fragile.load("cpu", **{"precision": "fp16"} | options)


def test_a_model_that_no_layers_cure(subject):
    noisy = subject(lambda g: g.MatMul(g.RandomNormalLike(g.input("n", 8)), IDENTITY))
    with pytest.raises(gpurt.Error, match="No layers were found"):
        noisy.load("cpu", precision="fp16", samples=QUIET)


@pytest.mark.parametrize("form", ["call", "map"])
def test_an_overflow_warns_once_and_only_for_finite_inputs(form, fragile, cuda, caplog):
    model = fragile.load(cuda, precision="fp16")
    run = (lambda inputs: list(model.map(inputs))) if form == "map" else (lambda inputs: list(map(model, inputs)))
    run([QUIET * np.nan, *[QUIET] * overflow_watch.FIRST_CALLS])
    assert "not finite" not in caplog.text
    run([LOUD, LOUD])
    assert caplog.text.count("is not finite in fp16") == 1 and "gpurt compare" in caplog.text


@pytest.mark.parametrize(("x", "count"), [(LOUD, 1), (QUIET, 0), (QUIET * np.inf, 0)])
def test_arrays_on_the_gpu_are_watched_with_no_wait(x, count, fragile, cuda, cupy, emulator, caplog):
    model, x = fragile.load(cuda, precision="fp16"), cupy.asarray(x)
    model(x)
    waits = emulator.synchronizations
    for _ in range(6):
        model(x)
    assert (caplog.text.count("is not finite in fp16"), emulator.synchronizations) == (count, waits)
