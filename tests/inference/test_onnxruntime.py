"""The ONNX Runtime backend, and the ONNX file that `gpurt export` writes."""

import sys
from types import ModuleType

import numpy as np
import onnx
import pytest

import gpurt
from gpurt import inference
from gpurt.backends import onnx_runtime
from gpurt.cli import main
from tests.comparison import assert_all_match, reference_session
from tests.frontends.paddle_cases import ARCHIVES, recorded_runs, version_of
from tests.inference.recognizer import assert_scores, handles, line


@pytest.fixture
def through_onnxruntime(exports):
    config = inference.Config(exports["desc"] / "recognizer")
    config.enable_onnxruntime()
    return config


def test_load_runs_a_paddle_model(exported):
    model = gpurt.load(exported / "recognizer", device="cpu", backend="onnxruntime", precision="fp16")
    assert_scores(model(line(71)[..., ::-1].astype(">f8")[..., ::-1]), exported, 71)
    assert model.precision == "fp32"
    assert "ONNX Runtime" in model.explain()
    with pytest.raises(gpurt.Error, match="ONNX Runtime failed"):
        model(line(71)[:, :, :4])


def test_the_predictor_keeps_names_threads_and_works_after_shrinking(through_onnxruntime, exports):
    through_onnxruntime.set_cpu_math_library_num_threads(2)
    predictor = inference.create_predictor(through_onnxruntime)
    native = inference.create_predictor(inference.Config(exports["desc"] / "recognizer"))
    assert predictor.get_output_names() == native.get_output_names()
    assert "/" in predictor.get_output_names()[0]
    assert predictor._model._executor._session.get_session_options().intra_op_num_threads == 2
    image, scores = handles(predictor)
    image.reshape([1, 1, 48, 33])
    image.mutable_data()[...] = line(33)
    for _ in range(2):
        predictor.run()
        predictor.try_shrink_memory()
        assert_scores(scores.data(), exports["desc"], 33)


@pytest.mark.parametrize("optimizes", [True, False])
def test_shrinking_gives_memory_back(through_onnxruntime, optimizes):
    def resident_bytes():
        with open("/proc/self/statm") as counts:
            return int(counts.read().split()[1]) * 4096

    through_onnxruntime.switch_ir_optim(optimizes)
    predictor = inference.create_predictor(through_onnxruntime)
    image = np.ones((64, 1, 48, 4096), np.float32)
    idle = resident_bytes()
    predictor.run([image])
    busy = resident_bytes()
    predictor.try_shrink_memory()
    assert busy - resident_bytes() > 50 << 20
    assert resident_bytes() - idle < (busy - idle) / 4


def test_a_gpu_without_the_cuda_provider_is_refused(through_onnxruntime, cuda, monkeypatch):
    monkeypatch.setattr(onnx_runtime, "has_cuda", lambda: False)
    through_onnxruntime.enable_use_gpu(100, 0)
    with pytest.raises(gpurt.Error, match=r"pip install .onnxruntime-gpu"):
        inference.create_predictor(through_onnxruntime)


def test_device_arrays_are_bound_by_address(through_onnxruntime, cuda, cupy, emulated, exports, monkeypatch):
    if emulated:  # The emulated GPU's memory is the host's, so the CPU provider can be bound to it.
        monkeypatch.setattr(onnx_runtime, "CUDA_PROVIDER", "CPUExecutionProvider")
        monkeypatch.setattr(onnx_runtime, "CUDA_MEMORY", "cpu")
        monkeypatch.setattr(gpurt.device.Device, "copy", gpurt.device.Device.upload)
    elif not onnx_runtime.has_cuda():
        pytest.skip("this ONNX Runtime has no CUDA provider")
    through_onnxruntime.enable_use_gpu(100, 0)
    (scores,) = inference.create_predictor(through_onnxruntime).run([cupy.asarray(line(48))])
    assert isinstance(scores, cupy.ndarray)
    assert_scores(scores, exports["desc"], 48)


def test_without_the_package_it_gives_the_pip_line(through_onnxruntime, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(gpurt.Error, match=r'pip install "gpurt\[onnxruntime\]"'):
        inference.create_predictor(through_onnxruntime)


def export(*arguments):
    with pytest.raises(SystemExit) as stopped:
        main(["export", *map(str, arguments)])
    return stopped.value.code


def test_the_exported_file_is_standard(exported, tmp_path):
    assert export(exported / "recognizer", "--format", "onnx", "-o", tmp_path / "model.onnx") == 0
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
    for width in (16, 100):
        assert_scores(reference_session(tmp_path / "model.onnx").run(None, {"image": line(width)})[0], exported, width)
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]


def test_a_failed_export_leaves_the_old_file(tmp_path, capsys):
    (tmp_path / "model.onnx").write_text("old")
    assert export(tmp_path / "absent", "--format", "onnx", "-o", tmp_path / "model.onnx") == 1
    assert (tmp_path / "model.onnx").read_text() == "old"
    assert export("any", "--format", "tensorrt", "--shape", "x=1x2", "-o", tmp_path) == 1
    assert "NAME=MIN:OPT:MAX" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["region_pooling", "squeeze_of_open_sizes", "Loops", "tensor_arrays"])
def test_awkward_models_export_and_run(name, paddle_cases, tmp_path):
    """ONNX Runtime has RoiAlign only before opset 22, and Paddle's squeeze leaves even the rank open."""
    folder = paddle_cases / version_of(ARCHIVES[1]) / name
    assert export(folder, "--format", "onnx", "-o", tmp_path / "model.onnx") == 0
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
    for source in (folder, tmp_path / "model.onnx"):
        model = gpurt.load(source, device="cpu", backend="onnxruntime")
        for inputs, expected in list(recorded_runs(folder, len(model.inputs))):
            feeds = dict(zip((spec.name for spec in model.inputs), inputs, strict=True))
            assert_all_match(model.run(feeds), expected)


def test_pips_cuda_libraries_are_loaded_once_before_the_provider_is_sought(monkeypatch, capsys):
    runtime, loads = ModuleType("onnxruntime"), []
    runtime.preload_dlls = lambda: (loads.append("cuda"), print("Failed to load libcufft"))
    runtime.get_available_providers = lambda: [onnx_runtime.CUDA_PROVIDER] * len(loads)
    monkeypatch.setitem(sys.modules, "onnxruntime", runtime)
    assert onnx_runtime.has_cuda() and onnx_runtime.has_cuda() and loads == ["cuda"]
    assert capsys.readouterr() == ("", "Failed to load libcufft\n")  # Standard output may be JSON.
