"""Which device, backend and precision a list of providers means."""

import numpy as np
import pytest

import gpurt
import gpurt.onnxruntime as ort
from gpurt.onnxruntime import providers
from gpurt.onnxruntime.providers import CPU, CUDA, TENSORRT
from tests.onnxruntime_api.subjects import both, feed, heads

ABSENT = (CUDA, {"device_id": 999})


def settings_for(*listed, options=None):
    return providers.choose(providers.listed(listed, None), options or ort.SessionOptions()).settings


def test_with_a_gpu(cuda):
    assert (ort.get_device(), ort.get_available_providers()) == ("GPU", [TENSORRT, CUDA, CPU])
    assert settings_for().gpu is settings_for(CUDA, CPU).gpu is not None
    assert settings_for(CPU).gpu is settings_for(CPU, CUDA).gpu is None
    assert settings_for((CUDA, {"cudnn_conv_algo_search": "HEURISTIC"})).precision == "fp32"
    assert settings_for((CUDA, {"use_tf32": 1})).precision == "tf32"


def test_the_cpu_stands_in_only_if_it_is_listed():
    assert ort.InferenceSession(heads(), providers=[ABSENT, CPU]).get_providers() == [CPU]
    with pytest.raises(ort.EPFail, match=f"list {CPU} too"):
        ort.InferenceSession(heads(), providers=[ABSENT])
    options = ort.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    with pytest.raises(ort.EPFail):
        ort.InferenceSession(heads(), options, [ABSENT, CPU])


def test_another_vendors_provider_is_passed_over_with_a_warning():
    with pytest.warns(UserWarning, match="CoreML"):
        assert ort.InferenceSession(heads(), providers=["CoreMLExecutionProvider"]).get_providers() == [CPU]


def test_tensorrt_options_become_profiles_and_a_precision(cuda, tmp_path):
    options = {
        "trt_fp16_enable": True,
        "trt_profile_min_shapes": "x:0:1x8,rows:1,x:0:9x8,rows:1",
        "trt_profile_opt_shapes": "x:0:4x8,rows:2,x:0:16x8,rows:2",
        "trt_profile_max_shapes": "x:0:8x8,rows:3,x:0:32x8,rows:3",
        "trt_engine_cache_enable": "1",
        "trt_engine_cache_path": tmp_path,
    }
    settings, rows = settings_for((TENSORRT, options), CUDA), gpurt.Profile([1], [2], [3])
    assert (settings.backend, settings.precision, settings.tensorrt.cache_dir) == ("tensorrt", "fp16", str(tmp_path))
    assert settings.profiles == (
        {"x:0": gpurt.Profile([1, 8], [4, 8], [8, 8]), "rows": rows},
        {"x:0": gpurt.Profile([9, 8], [16, 8], [32, 8]), "rows": rows},
    )


def test_without_tensorrt_gpurts_kernels_run(cuda, monkeypatch):
    monkeypatch.setattr("gpurt.trt.library._MODULES", ())
    session = ort.InferenceSession(heads(), providers=[TENSORRT], provider_options=[{"device_id": 0}])
    assert "Device: cuda:0" in session.explain() and "Backend: native" in session.explain()
    np.testing.assert_allclose(session.run(["y"], feed()), both(heads())[1].run(["y"], feed()), atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trt_profile_min_shapes": "x:1x8"}, "name the same inputs"),
        ({"trt_int8_enable": True, "trt_int8_calibration_table_name": "table"}, "calibration tables"),
        ({"device_id": "first"}, "whole number for device_id"),
    ],
)
def test_options_that_cannot_be_honoured_are_refused(cuda, options, message):
    with pytest.raises(gpurt.Error, match=message):
        settings_for((TENSORRT, options), CPU)


def test_the_environment_overrides_what_the_application_asks_for(cuda, monkeypatch):
    monkeypatch.setenv("GPURT_ORT_DEVICE", "auto")
    monkeypatch.setenv("GPURT_ORT_PRECISION", "fp16")
    assert (settings_for(CPU).gpu is not None, settings_for(CPU).precision) == (True, "fp16")
    monkeypatch.setenv("GPURT_ORT_DEVICE", "cpu")
    assert settings_for(CUDA).gpu is None


def test_set_providers_moves_a_session_or_leaves_it_as_it_was(cuda):
    session = ort.InferenceSession(heads(), providers=[CPU])
    with pytest.raises(ort.EPFail):
        session.set_providers([ABSENT])
    expected = session.run(["y"], feed())
    session.set_providers([CUDA])
    assert session.get_providers() == [CUDA, CPU]
    np.testing.assert_allclose(session.run(["y"], feed()), expected, atol=1e-5)


def test_threads():
    assert settings_for(CPU, options=ort.SessionOptions(intra_op_num_threads=2)).threads == 2
