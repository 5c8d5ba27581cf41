"""gpurt.jit.save, and the files that earlier releases wrote."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

import gpurt
from gpurt import jit
from tests.comparison import assert_matches

WEIGHT = (np.arange(64 * 32) % 17 / 8 - 1).astype(np.float32).reshape(64, 32)
X = np.linspace(-1, 1, 5 * 64, dtype=np.float32).reshape(5, 64)
PROPERTIES = {"labels": ["a", "名"], "scale": 0.5}


def encode(x):
    return np.tanh(x @ WEIGHT)


def score(x, y):
    return (x @ WEIGHT).sum(-1), (x - y)[::-1]


def save(path):
    functions = {"forward": gpurt.compile(encode), "sc/ore": gpurt.compile(score).trace(X, X[0])}
    functions["forward"](X)
    jit.save(functions, path, properties=PROPERTIES)
    return path


def assert_whole(layer):
    assert layer.function_names() == ["forward", "sc/ore"]
    assert {name: layer.attribute(name) for name in layer.property_names()} == PROPERTIES
    for x in (X, X[:2]):
        assert_matches(layer(x), encode(x))
        for actual, expected in zip(layer.function("sc/ore")(y=X[1], x=x), score(x, X[1]), strict=True):
            assert_matches(actual, expected)


def test_round_trip_with_shared_weights_stored_once(xp, tmp_path):
    layer = jit.load(save(tmp_path / "模型 layer"), device="cpu" if xp is np else "cuda")
    assert_whole(layer)
    with zipfile.ZipFile(tmp_path / "模型 layer") as archive:
        assert sum(member.file_size == WEIGHT.nbytes for member in archive.infolist()) == 1
    jit.save(layer, tmp_path / "again")
    assert_whole(jit.load(tmp_path / "again", device="cpu"))


def test_a_file_of_version_1_opens():
    """Never write this file again: it stands for those that users have."""
    assert_whole(jit.load(Path(__file__).with_name("version-1.gpurt"), device="cpu"))


def test_paddles_layers_and_loaded_models_save_too(exports, tmp_path):
    jit.save(jit.load(exports["desc"] / "combined_layer/layer", "cpu"), tmp_path / "layer")
    layer, expected = jit.load(tmp_path / "layer", "cpu"), np.load(exports["desc"] / "combined_layer/expected.npz")
    assert_matches(layer.infer(np.full((2, 4), 2.0)), expected["infer"])
    assert layer.title == "名字"
    model = gpurt.load(exports["desc"] / "small", device="cpu")
    jit.save(model, tmp_path / "model")
    assert jit.load(tmp_path / "model", "cpu").forward.outputs == model.outputs


def test_damage_and_newer_versions_are_refused(tmp_path):
    content = save(tmp_path / "layer").read_bytes()
    middle = content.index(WEIGHT.tobytes()) + 99
    for damaged in (content[:-30], content[:middle] + b"?" + content[middle + 1 :]):
        (tmp_path / "damaged").write_bytes(damaged)
        with pytest.raises(gpurt.Error, match="damaged"):
            jit.load(tmp_path / "damaged", "cpu")
    with zipfile.ZipFile(tmp_path / "newer", "w") as archive:
        archive.writestr("layer.json", json.dumps({"format": "gpurt.layer", "version": 2}))
    with pytest.raises(gpurt.Error, match=r"version 2\. Upgrade gpurt"):
        jit.load(tmp_path / "newer", "cpu")


def test_a_failed_save_leaves_the_old_file(tmp_path):
    path = save(tmp_path / "layer")
    before, layer = path.read_bytes(), jit.load(path, "cpu")
    with pytest.raises(gpurt.Error, match="Properties must be"):
        jit.save(layer, path, properties={"array": X})
    with pytest.raises(gpurt.Error, match="has 0 traces"):
        jit.save(gpurt.compile(encode), path)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])
