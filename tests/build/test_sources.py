"""Models that are not in a file, and what a model says of itself."""

import pickle

import numpy as np
import onnx
import pytest
import threadpoolctl

import gpurt
from tests.onnxruntime_api.subjects import both, feed, heads


@pytest.mark.parametrize("form", [bytes, bytearray, memoryview, onnx.load_from_string])
def test_a_model_in_memory_loads_and_is_left_as_it_was(form):
    source = form(heads())
    outputs = gpurt.load(source, "cpu").run(feed())
    np.testing.assert_allclose(outputs["z"], both(heads())[1].run(["z"], feed())[0], atol=1e-5)
    assert source == form(heads())


@pytest.mark.parametrize("source", [b"", b"junk", onnx.ModelProto()])
def test_memory_that_holds_no_model_is_refused(source):
    with pytest.raises(gpurt.Error, match="expected"):
        gpurt.load(source, "cpu")


def test_metadata_survives_the_cache_a_pickle_and_another_backend(tmp_path, monkeypatch):
    monkeypatch.setenv("GPURT_GRAPH_CACHE", "1")
    monkeypatch.setenv("GPURT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr("gpurt.build.cache.LEAST_BYTES", 0)
    (path := tmp_path / "model.onnx").write_bytes(heads())
    models = [gpurt.load(path, "cpu"), gpurt.load(path, "cpu"), gpurt.load(path, "cpu", backend="onnxruntime")]
    for model in (*models, pickle.loads(pickle.dumps(models[0]))):
        assert model.metadata == {"names": "{0: '猫'}"}


def test_threads_limit_blas_during_a_call():
    seen = []

    @gpurt.custom_op("test::count_threads")
    def count_threads(x):
        seen[:] = [each["num_threads"] for each in threadpoolctl.threadpool_info() if each["user_api"] == "blas"]
        return x

    text = """<ir_version: 10, opset_import: ["": 21, "test": 1]>
        g (float[2] x) => (float[2] y) { y = test.count_threads(x) }"""
    gpurt.load(onnx.parser.parse_model(text), "cpu", threads=1)([1, 2])
    assert set(seen) == {1}


@pytest.mark.parametrize("threads", [0, -1, 1.5, "2", True])
def test_a_wrong_count_of_threads_is_refused(threads):
    with pytest.raises(gpurt.Error, match="threads"):
        gpurt.load(heads(), "cpu", threads=threads)
