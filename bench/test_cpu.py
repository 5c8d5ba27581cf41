"""Published models on the CPU, against ONNX Runtime. Both use every core."""

import numpy as np
import pytest

import gpurt
from bench import ocr
from bench.agreement import disagreement
from bench.networks import sentences
from gpurt import timing


def model_and_inputs(workload):
    if workload == "minilm:8":
        hub = pytest.importorskip("huggingface_hub")
        inputs = sentences(8, 128, 0)
        inputs["token_type_ids"] = np.zeros_like(inputs["input_ids"])
        return hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), inputs
    kind, shape = ("rec", (6, 3, 48, 320)) if workload == "ocr_rec:6" else ("det", (1, 3, 640, 640))
    if (path := ocr.find(kind)) is None:
        pytest.skip(f"{ocr.VARIABLE} does not name a folder with PP-OCR's ONNX files")
    return path, {"x": ocr.pages(kind, shape)}


@pytest.mark.parametrize("workload", ["minilm:8", "ocr_rec:6", "ocr_det:1"])
def test_published_model(workload, device, record, pytestconfig):
    if device != "cpu":
        pytest.skip("it measures the CPU; pass --device cpu")
    import onnxruntime

    path, inputs = model_and_inputs(workload)
    model, session = gpurt.load(path, device="cpu"), onnxruntime.InferenceSession(path)
    assert disagreement(model(**inputs), session.run(None, inputs)[0], "fp32") is None
    for runner, call in (("gpurt", lambda: model.run(inputs)), ("onnxruntime", lambda: session.run(None, inputs))):
        record(workload, runner, timing.measure(timing.Work(call), pytestconfig.getoption("--seconds")).median)
