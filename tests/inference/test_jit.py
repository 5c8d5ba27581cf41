"""Saved layers, in both formats and with parameters kept both ways."""

import shutil

import numpy as np
import pytest

import gpurt
from gpurt import jit
from tests.comparison import assert_matches

X = np.full((2, 4), 2.0, np.float32)


@pytest.mark.parametrize("name", ["layer", "combined_layer"])
def test_every_function_gives_paddles_result(name, exported, use_gpu):
    layer, expected = (
        jit.load(exported / name / "layer", "cuda" if use_gpu else "cpu"),
        np.load(exported / name / "expected.npz"),
    )
    assert layer.function_names() == ["forward", "infer", "pair"]
    for result in (layer(X), layer.forward(X), layer.eval()(x=X)):
        assert_matches(result, expected["forward"])
    assert_matches(layer.function("infer")(X), expected["infer"])
    first, second = layer.pair(X)
    assert_matches(first, expected["pair"])
    assert_matches(second, X * 2)


def test_saved_properties(exported):
    layer = jit.load(exported / "combined_layer/layer", "cpu")
    expected = {
        "ratio": 1.5,
        "count": -7,
        "title": "名字",
        "ratios": [0.25, 2],
        "counts": [1, 2**40],
        "titles": ["a", "b"],
    }
    assert {name: layer.attribute(name) for name in layer.property_names()} == expected
    assert layer.title == "名字"


def test_shared_weights_are_on_the_device_once(exported, cuda):
    layer = jit.load(exported / "layer/layer", cuda)
    loaded = [layer.function(name)._executor.loaded for name in layer.function_names()]
    held = {address: buffer.nbytes for each in loaded for buffer, address in each.addresses.items()}
    assert sum(held.values()) == 4 * (4 * 256 + 256 + 256 * 4 + 4 + 256 * 2 + 2)


def test_mistakes(exported, tmp_path):
    layer = jit.load(exported / "layer/layer", "cpu")
    assert not hasattr(layer, "train")
    with pytest.raises(gpurt.Error, match=r"no function 'decode'.*'infer'"):
        layer.function("decode")
    with pytest.raises(gpurt.Error, match=r"expected lay\.json or lay\.pdmodel, found .*layer\.pdiparams"):
        jit.load(exported / "layer/lay", "cpu")
    folder = shutil.copytree(exported / "layer", tmp_path / "cut")
    (folder / "layer.infer.pdiparams").write_bytes((folder / "layer.infer.pdiparams").read_bytes()[:-9])
    with pytest.raises(gpurt.Error, match=r"layer\.infer\.pdiparams: parameter"):
        jit.load(folder / "layer", "cpu")
