"""A second load takes the optimised graph from disk, and never takes a stale one."""

import os
import pickle
import shutil

import numpy as np
import onnx
import pytest

import gpurt
from gpurt import inference
from gpurt.build import cache as graph_cache
from gpurt.build import custom_ops as custom
from gpurt.build import lower as lowering
from gpurt.build import storing
from gpurt.build.assemble import make_plan
from gpurt.build.lower import lower
from gpurt.build.settings import Settings
from gpurt.plan.steps import Segment
from tests.cases.table import all_cases
from tests.comparison import assert_matches, reference_session
from tests.planning import H100


@pytest.fixture(autouse=True)
def rewrites(monkeypatch, tmp_path):
    """Counts the loads that optimised a graph."""
    calls, optimize = [], lowering._rewrite
    monkeypatch.setattr(lowering, "_rewrite", lambda *a, **k: calls.append(1) or optimize(*a, **k))
    monkeypatch.setattr(graph_cache, "LEAST_BYTES", 0)
    monkeypatch.setattr(custom, "_DEFINITIONS", {})
    monkeypatch.setattr(graph_cache.GraphCache, "__init__", in_folder(tmp_path / "cache"))
    return calls


def in_folder(folder, start=graph_cache.GraphCache.__init__):
    """Compiled kernels stay in the shared cache."""

    def init(self, *arguments):
        start(self, *arguments)
        self._cache = graph_cache.DiskCache(folder)

    return init


def check(path, layers, cuda, precision="fp32"):
    (x,) = layers.inputs(n=2, w=3)
    loaded = gpurt.load(path, cuda, precision)
    assert_matches(loaded(x), reference_session(path).run(None, {"x0": x})[0], precision)
    return loaded


def change_a_weight(path):
    """The size and the time of change stay as they were."""
    before, content = path.stat(), path.read_bytes()
    weights = onnx.numpy_helper.to_array(onnx.load(path.with_suffix(".onnx")).graph.initializer[0]).tobytes()
    path.write_bytes(content.replace(weights, np.float32(5).tobytes() + weights[4:]))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_only_a_change_rewrites_again(layers, cuda, rewrites):
    first, second = (check(layers.path, layers, cuda) for _ in range(2))
    assert len(rewrites) == 1
    assert (second.explain(), second.inputs, second.outputs) == (first.explain(), first.inputs, first.outputs)
    check(layers.path, layers, cuda, "fp16")
    change_a_weight(layers.path)
    check(layers.path, layers, cuda)
    assert len(rewrites) == 3
    assert pickle.loads(pickle.dumps(second)).explain() == first.explain()


def test_a_change_in_external_data(layers, cuda, rewrites, tmp_path):
    path = tmp_path / "m.onnx"
    onnx.save(onnx.load(layers.path), path, save_as_external_data=True, location="m.data", size_threshold=0)
    check(path, layers, cuda), check(path, layers, cuda)
    change_a_weight(tmp_path / "m.data")
    check(path, layers, cuda)
    assert len(rewrites) == 2
    (tmp_path / "m.data").unlink()
    with pytest.raises(gpurt.Error, match="found no such file"):
        gpurt.load(path, cuda)


def test_a_predictor_with_other_parameters(exports, cuda, rewrites, tmp_path):
    folder = shutil.copytree(exports["pir"] / "layer", tmp_path / "layer")
    content = (folder / "layer.pdiparams").read_bytes()
    (folder / "other.bin").write_bytes(content[:-400] + np.full(100, 7, np.float32).tobytes())

    def result(parameters, device):
        config = inference.Config(str(folder / "layer.json"), str(folder / parameters))
        if device == "gpu":
            config.enable_use_gpu(0, 0)
        return inference.create_predictor(config).run([np.ones((2, 4), np.float32)])[0]

    expected = {name: result(name, "cpu") for name in ("layer.pdiparams", "other.bin")}
    assert not np.allclose(*expected.values())
    rewrites.clear()
    for name in [*expected] * 2:
        assert_matches(result(name, "gpu"), expected[name])
    assert len(rewrites) == 2


def test_a_file_written_during_the_load_is_not_kept(layers, cuda, monkeypatch, tmp_path):
    optimize = lowering._rewrite
    monkeypatch.setattr(lowering, "_rewrite", lambda *a, **k: (layers.path.touch(), optimize(*a, **k))[1])
    gpurt.load(layers.path, cuda)
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize("damage", [lambda data: data[:-30], lambda data: data[:-700] + b"x" * 9 + data[-691:]])
def test_a_damaged_entry_is_made_again(layers, cuda, rewrites, tmp_path, damage):
    check(layers.path, layers, cuda)
    (entry,) = (tmp_path / "cache").iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    check(layers.path, layers, cuda), check(layers.path, layers, cuda)
    assert len(rewrites) == 2


def test_a_folder_that_cannot_be_made_and_the_switch(layers, cuda, rewrites, tmp_path, monkeypatch):
    (tmp_path / "cache").touch()
    check(layers.path, layers, cuda)
    (tmp_path / "cache").unlink()
    monkeypatch.setenv("GPURT_GRAPH_CACHE", "0")
    check(layers.path, layers, cuda)
    assert not (tmp_path / "cache").exists()


def outline(lowered):
    """Sizes aside, since each graph has symbols of its own."""
    steps = make_plan(lowered).walk()
    return [
        [(each.kernel, each.label) for each in step.launches] if isinstance(step, Segment) else type(step)
        for step in steps
    ]


@pytest.mark.parametrize("case", all_cases(), ids=lambda case: case.name)
def test_a_reopened_graph_gets_the_same_kernels(case, tmp_path):
    path, _ = case.save(tmp_path)
    first = lower(path, Settings(H100, "fp16"))
    assert outline(lower(storing.from_bytes(storing.to_bytes(first)), first.settings)) == outline(first)
