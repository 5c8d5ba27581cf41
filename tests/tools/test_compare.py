"""`gpurt compare`. Faults are planted where the maths says that they must be found."""

import ast
import json
import re
import shlex
import sys

import numpy as np
import onnx
import pytest

import gpurt
from gpurt.build.comparison import search
from gpurt.build.comparison.distance import distance
from gpurt.numpy_ops.registry import OPERATORS
from tests.backends import networks_cases as networks
from tests.cases.table import Case
from tests.comparison import assert_matches, reference_session


@pytest.fixture
def save(tmp_path):
    """Gives the command's arguments for a model, and its inputs."""

    def save(build, named=True, **sizes):
        path, builder = Case("model", build, ()).save(tmp_path)
        model, feeds = onnx.load(path), builder.feeds(sizes)
        for number, node in enumerate(model.graph.node):
            node.name = f"layer {number}" * named
        onnx.save(model, path)
        for name, array in feeds.items():
            np.save(tmp_path / name, array)
        return [path, *(f"--input={name}={tmp_path / name}.npy" for name in feeds)], feeds

    return save


def hundred_layers(g):
    """Layer 60 grows past 65,504, and layer 62 shrinks back. No one step is large enough to foresee that."""
    x = g.input("n", 16, 3, 3)
    for block in range(50):
        rotation = np.linalg.qr(g.normal(16, 16))[0].astype(np.float32)[..., None, None]
        factor = 20 if 27 <= block <= 30 else 1 / 20 if 31 <= block <= 34 else 1
        x = g.LeakyRelu(g.Conv(x, rotation * np.float32(factor)), alpha=0.99)
    return x


@pytest.mark.parametrize("where", ["cpu", "cuda"])
def test_an_overflow_among_a_hundred_layers_is_found_and_cured(command, save, where, request):
    device = request.getfixturevalue("cuda") if where == "cuda" else "cpu"
    arguments, feeds = save(hundred_layers, n=2)
    arguments += ["--device", device, "--precision", "fp16"]
    result = command("compare", *arguments)
    assert result.status == 3
    assert re.search(r"first layer that goes wrong is Conv 'layer 60': .* overflow to infinity", result.out)
    assert ("simulated" in result.out) == (where == "cpu")
    kept = ast.literal_eval(re.search(r"keep_fp32=(\[.*\])", result.out)[1])
    # A kernel sums in float32, so it can hand layer 62 a result that fp16 would not hold.
    assert kept == (["layer 62"] if where == "cuda" else ["layer 60", "layer 62"])
    assert command("compare", *arguments, *shlex.split(result.out.partition("In a shell:")[2])).status == 0
    if where == "cuda":
        (expected,) = reference_session(arguments[0]).run(None, feeds)
        assert not np.isfinite(gpurt.load(arguments[0], device, "fp16")(**feeds)).all()
        assert_matches(gpurt.load(arguments[0], device, "fp16", keep_fp32=kept)(**feeds), expected, "fp16")


def test_lost_digits_are_cured_too_in_a_model_without_names(command, save):
    def build(g):
        x = g.MatMul(g.input("n", 8), g.weight(8, 8))
        offset = g.MatMul(g.input("n", 8, fill=lambda _, shape, __: np.full(shape, 3000)), np.eye(8, dtype=np.float32))
        return g.MatMul(g.Sub(g.Add(g.Tanh(x), offset), offset), g.weight(8, 8))

    arguments, _ = save(build, named=False, n=9)
    found = json.loads(command("compare", *arguments, "--device", "cpu", "--precision", "fp16", "--json").out)
    assert (found["agrees"], found["first_wrong"]["op"], len(found["keep_fp32"])) == (False, "Sub", 1)
    assert found["keep_fp32"][0].startswith(("Add:", "Tanh:", "MatMul:"))


@pytest.mark.parametrize(
    ("build", "sizes"),
    [
        (networks.classifier, {"n": 1, "h": 12, "w": 9}),
        (networks.detector, {"n": 1, "h": 8, "w": 8}),
        (networks.recognizer, {"n": 2, "w": 12}),
        (networks.text_encoder, {"n": 3, "s": 7}),
    ],
)
def test_rewritten_layers_are_matched_with_the_values_that_they_stand_for(command, save, build, sizes):
    arguments, _ = save(build, **sizes)
    for options in (["--reference-backend=onnxruntime"], ["--backend=onnxruntime"], ["--precision=fp16"]):
        result = command("compare", *arguments, "--device=cpu", *options, "--json")
        layers = json.loads(result.out)["layers"]
        assert result.status == 0 and len(layers) > 5 and all(layer["agrees"] for layer in layers)


def test_a_wrong_op_is_named_and_an_error_that_dies_out_is_not(command, save, monkeypatch):
    def build(g):
        x = g.input("n", 8)
        return g.Neg(g.Sin(g.Add(x, g.Relu(g.Sub(g.Sin(x), 9.0)))))

    monkeypatch.setitem(OPERATORS, "Sin", OPERATORS["Cos"])
    result = command("compare", *save(build, n=4)[0], "--device=cpu", "--reference-backend=onnxruntime", "--layers")
    assert result.status == 3 and "WRONG Sin 'layer 0'" in result.out
    assert "first layer that goes wrong is Sin 'layer 4'" in result.out and "keep_fp32" not in result.out


def test_the_reference_is_not_fused_so_a_wrong_rewrite_shows(command, save, monkeypatch):
    fuse_gelu = sys.modules["gpurt.passes.fusion.fuse_gelu"]
    apply = fuse_gelu.apply
    monkeypatch.setattr(fuse_gelu, "apply", lambda node, _, x, **attributes: apply(node, "Relu", x))
    found = json.loads(command("compare", *save(networks.text_encoder, n=1, s=4)[0], "--device=cpu", "--json").out)
    assert found["first_wrong"]["op"] == "Relu"


def test_int8_names_a_layer_whose_range_an_outlier_takes(command, save, tmp_path):
    def build(g):
        spread = np.diag([3000] + [1] * 15).astype(np.float32)
        wide = g.Mul(g.Tanh(g.MatMul(g.input("n", 16), g.weight(16, 16))), spread.diagonal().copy())
        return g.MatMul(g.Relu(g.MatMul(wide, np.linalg.inv(spread) @ g.weight(16, 16))), g.weight(16, 16))

    arguments, feeds = save(build, n=64)
    gpurt.calibrate(arguments[0], [feeds], method="minmax").save(table := tmp_path / "table.json")
    result = command("compare", *arguments, "--device=cpu", "--precision=int8", "--calibration", table, "--json")
    assert json.loads(result.out)["keep_fp32"] == ["layer 3"]


def test_a_layer_that_was_folded_away_is_pointed_out(save, caplog):
    (path, _), _ = save(lambda g: g.Mul(g.Conv(g.input("n", 2, 3, 3), g.weight(2, 2, 1, 1)), 3.0), n=1)
    gpurt.load(path, "cpu", keep_fp32=["layer 1"])
    assert "['layer 1'], which were folded" in caplog.text


def test_mistakes(command, save):
    arguments, _ = save(lambda g: g.Neg(g.input("n")), n=2)
    for options, message in (
        (["--precision=tf32"], "it would run as cpu, native, fp32"),
        (["--tolerance=nan"], "finite number"),
        (["--reference-backend=other"], "'other'"),
        (["--keep-fp32=layer 9"], "no layer has that name"),
        (["--precision=int8"], "gpurt calibrate"),
    ):
        result = command("compare", *arguments, "--device=cpu", *options)
        assert result.status == 1 and message in result.err


@pytest.mark.parametrize(
    ("found", "expected", "error", "fault"),
    [
        ([3.0, 4.5], [3.0, 4.0], 0.1, ""),
        ([-np.inf, np.nan, 1.0], [-3e38, np.nan, 1.0], 0, ""),
        ([1, 2, 3, 5], [1, 2, 3, 4], 0.25, ""),
        ([0.5], [0.0], 0.5, ""),
        ([], [], 0, ""),
        ([np.nan], [1.0], 0, "NaN"),
        ([1.0], [np.inf], 0, "not finite"),
        ([[1.0]], [1.0], 0, "shape"),
    ],
)
def test_distance(found, expected, error, fault):
    measured = distance(np.array(found), np.array(expected))
    assert measured.error == pytest.approx(error) and fault in measured.fault and bool(measured.fault) == bool(fault)


def test_integers_are_told_by_the_share_that_differ():
    assert str(distance(np.array([1, 2, 3, 9]), np.array([1, 2, 3, 4]))) == "25% of its values differ"
    assert str(distance(np.array([True]), np.array([True]))) == "all its values are equal"


def test_one_wrong_element_among_many_is_not_averaged_away():
    expected = np.ones(10**6)
    assert distance(np.concatenate([[0], expected[1:]]), expected).exceeds(2e-2)


@pytest.mark.parametrize("needed", [{0}, {99}, {3, 4}, {1, 40, 77}])
def test_the_search_gives_just_what_is_needed_in_few_tries(needed):
    tries = []
    found = search.small_sufficient_set(range(100), lambda chosen: tries.append(0) or needed <= set(chosen))
    assert set(found) == needed and len(tries) < 45


def test_the_search_gives_up_or_stops_with_a_set_that_works(monkeypatch):
    assert search.small_sufficient_set(range(9), lambda chosen: False) is None
    monkeypatch.setattr(search, "MOST_TRIES", 3)
    assert 50 in search.small_sufficient_set(range(100), lambda chosen: 50 in chosen)
