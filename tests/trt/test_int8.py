"""Calibrated models on TensorRT, through Paddle's `use_calib_mode`."""

import pickle
import sys

import numpy as np
import pytest

import gpurt
from gpurt import inference
from gpurt.trt import backend
from tests.comparison import assert_matches, reference_session
from tests.kernels_cuda.gemm.quantized_cases import pair, weights
from tests.tools.calibration.networks import linear, saved


def config_for(path, **options):
    config = inference.Config(path)
    config.enable_use_gpu(100, 0)
    config.enable_tensorrt_engine(precision_mode=inference.PrecisionType.Int8, **options)
    config.set_trt_dynamic_shape_info({"x0": (1, 16)}, {"x0": (8, 16)}, {"x0": (4, 16)})
    return config


def test_the_first_predictor_calibrates_for_later_ones(full, tmp_path):
    path, builder = saved(linear, tmp_path)
    samples, folder = [builder.feeds({"n": rows}) for rows in (1, 5, 30)], tmp_path / "_opt_cache"
    inference.create_predictor(config_for(path))  # It never runs, so it writes nothing.
    first, exact = inference.create_predictor(config_for(path)), reference_session(path)
    for feeds in samples:
        assert_matches(first.clone().run([feeds["x0"]])[0], exact.run(None, feeds)[0])
    assert not list(folder.iterdir()) and not full.profiles_run
    del first
    (file,) = folder.iterdir()
    table = gpurt.Calibration.load(file)
    assert table == gpurt.calibrate(path, samples)

    later, step = inference.create_predictor(config_for(path)), np.abs(table.ranges["c0"]).max() / 127
    weight = gpurt.load(path, "cpu")(np.eye(16))
    steps = np.abs(weight).max(axis=0) / 127
    rounded, means = np.rint(weight / steps) * steps, np.concatenate([feeds["x0"] for feeds in samples]).mean(axis=0)
    for feeds, is_in_range in ((samples[1], True), (samples[2], False)):
        expected = (np.rint(feeds["x0"] / step) * step) @ rounded - means @ (rounded - weight)
        before = len(full.profiles_run)
        assert_matches(later.run([feeds["x0"]])[0], expected.astype(np.float32))
        assert (len(full.profiles_run) > before) == is_in_range
    assert "MatMulInteger" in later.explain()  # Outside the range, our own kernels multiply the same levels.
    assert "Precision: fp32" in inference.create_predictor(config_for(path, use_calib_mode=False)).explain()


def test_the_trial_of_an_engine_keeps_no_weights(full, tmp_path, emulator, monkeypatch):
    """The trial runs Q/DQ as it is, so it needs weights that no plan which stays does."""
    path, builder = saved(linear, tmp_path)
    options = {"calibration": gpurt.calibrate(path, [builder.feeds({"n": 5})]), "precision": "int8"}
    options |= {"backend": "tensorrt", "shapes": {"x0": gpurt.Profile((1, 16), (4, 16), (8, 16))}}

    def bytes_held():
        before = emulator.settled_bytes()
        model = gpurt.load(path, **options)
        assert ": 1 engine(s)" in model.explain()
        return emulator.settled_bytes() - before

    with_trial = bytes_held()
    monkeypatch.setattr(backend, "_drop_those_that_disagree", lambda *_: None)
    assert with_trial == bytes_held()


def test_a_layer_with_a_zero_point_stays_whole_on_our_kernels(subject, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt", None)  # Full TensorRT would need a GPU.
    model = subject(lambda g: g.Relu(g.MatMul(pair(g, g.input(2, 16), 0.1, np.uint8(9)), weights(g, 16, 8, axis=1))))
    report = model.build()
    assert not report.engines
    assert report.native["TensorRT takes int8 layers only as symmetric Q/DQ"].keys() >= {"MatMulInteger", "Relu"}


def test_a_model_in_memory_needs_a_cache_folder(full, tmp_path):
    path, builder = saved(linear, tmp_path)
    config, content = config_for(path), path.read_bytes()
    config.set_model_buffer(content, len(content), b"", 0)
    with pytest.raises(gpurt.Error, match="set_optim_cache_dir"):
        inference.create_predictor(config)
    config.set_optim_cache_dir(tmp_path / "cache")
    inference.create_predictor(config).run([builder.feeds({"n": 2})["x0"]])
    (file,) = (tmp_path / "cache").glob("*.json")
    file.write_text("{")
    with pytest.raises(gpurt.Error, match="delete the file"):
        inference.create_predictor(config)


def test_an_unpickled_model_has_its_engine_and_its_integer_kernels(full, tmp_path):
    path, builder = saved(linear, tmp_path)
    table, shapes = gpurt.calibrate(path, [builder.feeds({"n": 50})]), {"x0": gpurt.Profile((1, 16), (4, 16), (8, 16))}
    model = gpurt.load(path, precision="int8", backend="tensorrt", shapes=shapes, calibration=table)
    twin = pickle.loads(pickle.dumps(model))
    assert ": 1 engine(s)" in twin.explain() and "MatMulInteger" in twin.explain()
    for rows in (5, 30):  # Inside the profile, and outside it.
        feeds = builder.feeds({"n": rows})
        np.testing.assert_array_equal(twin(**feeds), model(**feeds))
