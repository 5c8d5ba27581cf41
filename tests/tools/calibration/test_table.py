"""The table's file. version-1.json is never rewritten: every later gpurt must read it."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import gpurt
from tests.tools.calibration.networks import linear, saved, small_resnet

VERSION_1 = Path(__file__).with_name("version-1.json")


def test_version_1_means_what_it_did(tmp_path):
    path, _ = saved(linear, tmp_path)
    x = np.random.default_rng(0).normal(size=(9, 16)).astype(np.float32) * 3
    weight = onnx.numpy_helper.to_array(onnx.load(path).graph.initializer[0])
    steps = np.abs(weight).max(axis=0) / 127
    rounded, means = np.rint(weight / steps) * steps, np.array([-2] * 8 + [5.969] * 8)
    expected = (np.rint(np.clip(x, -2, 5.96875) * 32) / 32) @ rounded - means @ (rounded - weight)
    np.testing.assert_allclose(gpurt.load(path, "cpu", "int8", calibration=VERSION_1)(x), expected, atol=1e-4)
    table = gpurt.calibrate(path, [np.float32([[-2] * 8 + [5.96875] * 8])], "minmax")
    assert table == gpurt.Calibration.load(VERSION_1)
    table.save(tmp_path / "表 1.json")
    assert json.loads((tmp_path / "表 1.json").read_text()) == json.loads(VERSION_1.read_text())


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "up to version 1, but found version 2. Upgrade"),
        ('"version": 1', '"version": "1"', "damaged, as 'version'"),
        ("gpurt.calibration", "gpurt.layer", "another kind of file"),
        ("}}", "", "damaged JSON"),
        ("-2.0", "NaN", "damaged, as the range of 'c0'"),
        ("-2.0", "7", "damaged, as the range of 'c0'"),
        ("-2.0", "-1e300", "damaged, as the range of 'c0'"),
        ("5.969]", "null]", "damaged, as a mean of 'c0'"),
        ('"high"', '"hihg"', "damaged, as 'high'"),
        ('"c0"', '"c9"', "another model.* 'c9'.* no such layer"),
    ],
)
def test_a_changed_file_is_refused(tmp_path, old, new, message):
    (table := tmp_path / "table.json").write_text(VERSION_1.read_text().replace(old, new))
    with pytest.raises(gpurt.Error, match=message):
        gpurt.load(saved(linear, tmp_path)[0], "cpu", "int8", calibration=table)


def test_other_weights_under_the_same_name_are_refused(tmp_path):
    path, _ = saved(lambda g: g.MatMul(g.input("n", 16), g.weight(16, 4)), tmp_path)
    with pytest.raises(gpurt.Error, match=r"another model.* other values"):
        gpurt.load(path, "cpu", "int8", calibration=VERSION_1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "int8"}, r"gpurt\.calibrate"),
        ({"calibration": VERSION_1}, 'precision="int8"'),
        ({"precision": "int8", "calibration": "absent.json"}, "Cannot read the calibration table absent.json"),
        ({"precision": "int8", "calibration": {"c0": (0, 1)}}, "found dict"),
    ],
)
def test_mistakes_in_load(tmp_path, options, message):
    with pytest.raises(gpurt.Error, match=message):
        gpurt.load(saved(small_resnet, tmp_path)[0], "cpu", **options)
