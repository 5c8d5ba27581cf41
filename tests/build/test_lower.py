"""Every face and tool builds a model in the same way, and no stage can be skipped or repeated."""

import dataclasses
import pickle
import sys

import numpy as np
import onnx
import pytest

import gpurt
from gpurt.build import lower as lowering
from gpurt.build import storing
from gpurt.build.lower import lower
from gpurt.build.settings import Settings
from gpurt.frontends import read_model
from gpurt.passes import pipeline
from tests.build.test_open_sizes import cross_attention
from tests.comparison import assert_matches


@pytest.mark.parametrize("producer", ["pytorch", "gpurt", "paddle", ""])
def test_the_producers_name_changes_nothing(subject, producer):
    model = subject(cross_attention)
    proto = onnx.load(model.path)
    proto.producer_name = producer
    onnx.save(proto, model.path)
    inputs = [np.random.default_rng(length).standard_normal((2, length, 8), np.float32) for length in (2, 3)]
    loaded = model.load("cpu")
    assert_matches(loaded(*inputs), model.expected(*inputs))
    with pytest.raises(gpurt.Error, match="Expected size 8"):  # Paddle's own files would take any.
        loaded(np.ones((2, 2, 9)), np.ones((2, 2, 9)))


def test_a_saved_layer_keeps_the_sizes_that_its_rewrites_took_to_be_equal(tmp_path):
    """The trace folded the comparison away, so nothing but the names says that they must agree."""
    function = gpurt.compile(lambda x, y: x + (x.shape[0] - y.shape[0]), device="cpu")
    gpurt.jit.save(function.trace(np.ones(3), np.ones(3)), tmp_path / "layer")
    with pytest.raises(gpurt.Error, match="found 2 and 3"):
        gpurt.jit.load(tmp_path / "layer", "cpu")(np.ones(2), np.ones(3))


def test_an_unpickled_model_is_not_optimised_again(layers, device, monkeypatch):
    content, ran = pickle.dumps(layers.load(device, precision="fp16")), []
    run_passes = lowering.run_passes
    monkeypatch.setattr(
        lowering, "run_passes", lambda *given: run_passes(*given[:3], lambda name, *_: ran.append(name))
    )
    inputs = layers.inputs(n=2, w=3)
    assert_matches(pickle.loads(content)(*inputs), layers.expected(*inputs), "fp16")
    assert ran[:5] == ["check_form", "normalize", "remove_old_ports", "check_ops", "infer_shapes"]
    assert ran[5:] == ["choose_layout"] * (device != "cpu")


def test_a_pickle_of_another_version_says_so(layers, monkeypatch):
    content = pickle.dumps(layers.load("cpu"))
    monkeypatch.setattr(storing, "VERSION", storing.VERSION + 1)
    with pytest.raises(gpurt.Error, match="Another version of gpurt"):
        pickle.loads(content)


def test_no_stage_runs_twice(layers):
    imported = read_model(layers.path)
    lowered = lower(imported, Settings())
    with pytest.raises(RuntimeError, match="lowered already"):
        lower(imported, Settings())
    with pytest.raises(gpurt.Error, match="found Lowered"):
        lower(lowered, Settings())
    with pytest.raises(dataclasses.FrozenInstanceError):
        lowered.settings.precision = "fp16"


def test_each_pass_has_a_name_of_its_own():
    names = [each.name for each in pipeline.PASSES]
    assert len(set(names)) == len(names) and all(map(str.isidentifier, names))


def test_a_fault_in_a_pass_is_ours_and_names_the_pass_and_the_node(subject, monkeypatch):
    def gelu(g):
        x = g.input("n", 8)
        return g.Mul(g.Mul(x, 0.5), g.Add(g.Erf(g.Div(x, 2**0.5)), 1.0))

    model = subject(gelu)
    proto = onnx.load(model.path)
    for node in proto.graph.node:
        node.name = f"my {node.op_type}"
    onnx.save(proto, model.path)
    monkeypatch.setattr(sys.modules["gpurt.passes.fusion.fuse_gelu"], "apply", lambda *_, **__: {}["planted"])
    with pytest.raises(
        gpurt.Error, match=r"the pass fuse_gelu at \w+ node 'my \w+' \(KeyError.*a bug in gpurt"
    ) as caught:
        model.load("cpu")
    assert "malformed" not in str(caught.value) and isinstance(caught.value.__cause__, KeyError)
