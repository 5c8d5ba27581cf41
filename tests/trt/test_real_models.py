"""Engines for whole models, from the real builder and ranges for the inputs alone."""

import os
import sys

import onnx
import pytest
from huggingface_hub import hf_hub_download

from bench.ocr import SHAPES, pages
from gpurt import Profile
from gpurt.graph.extract import extract
from gpurt.trt import TensorRtOptions, attention, build_engines
from gpurt.trt.partition import Partition
from tests.cases.table import Case
from tests.comparison import assert_matches, reference_session
from tests.real_models.test_minilm import FILE, REPOSITORY
from tests.real_models.test_resnet import resnet50
from tests.trt.subject import optimized

PRODUCTS = ("Conv", "ConvTranspose", "MatMul", "Gemm", "Attention")
OCR_PROFILES = {
    "det": [Profile((1, 3, 20, 20), (1, 3, 640, 640), (2, 3, 1500, 1500))],
    "rec": [
        Profile((1, 3, 48, 8), (6, 3, 48, 320), (16, 3, 48, 640)),
        Profile((1, 3, 48, 641), (6, 3, 48, 1280), (8, 3, 48, 3200)),
    ],
}
OCR_MARKS = [] if os.environ.get("GPURT_OCR_MODELS") else [pytest.mark.network]
OCR_KINDS = [pytest.param(kind, marks=OCR_MARKS) for kind in OCR_PROFILES]


@pytest.fixture
def share_in_engines(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt", None)  # Full TensorRT would need a GPU.

    def share(path, profiles, precision):
        graph = optimized(path, precision)
        report = build_engines(graph, profiles, TensorRtOptions())
        assert [engine.precision for engine in report.engines] == [precision], str(report)
        inside = sum(engine.ops.get(op_type, 0) for engine in report.engines for op_type in PRODUCTS)
        return inside / sum(node.op_type in PRODUCTS for node in graph)

    return share


@pytest.mark.parametrize("kind", OCR_KINDS)
def test_pp_ocr(kind, request, share_in_engines):
    path = request.getfixturevalue("ocr_model")(kind)
    assert share_in_engines(path, [{"x": each} for each in OCR_PROFILES[kind]], "fp32") >= 0.95


@pytest.mark.parametrize("kind", OCR_KINDS)
def test_the_onnx_that_tensorrt_is_given_computes_what_the_model_does(kind, request, tmp_path):
    path = request.getfixturevalue("ocr_model")(kind)
    (subgraph,) = Partition(optimized(path), TensorRtOptions()).subgraphs()
    onnx.save(
        extract(subgraph.nodes, subgraph.outputs, {"Attention": attention.spell}).model, tmp_path / "subgraph.onnx"
    )
    x = pages(kind, SHAPES[kind][0])
    (found,) = reference_session(tmp_path / "subgraph.onnx").run(None, {"x0": x})
    assert_matches(found, reference_session(path).run(None, {"x": x})[0])


@pytest.mark.network
def test_minilm(share_in_engines):
    tokens = Profile((1, 1), (8, 64), (32, 512))
    profile = dict.fromkeys(("input_ids", "attention_mask", "token_type_ids"), tokens)
    assert share_in_engines(hf_hub_download(REPOSITORY, FILE), [profile], "fp16") >= 0.95


def test_resnet50(share_in_engines, tmp_path):
    path, _ = Case("resnet50", resnet50, ()).save(tmp_path)
    profile = {"x0": Profile((1, 3, 64, 64), (8, 3, 224, 224), (32, 3, 448, 448))}
    assert share_in_engines(path, [profile], "fp16") >= 0.95
