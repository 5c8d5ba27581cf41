"""Each way to name a model, and each choice that takes effect."""

import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import threadpoolctl

import gpurt
from docs.paddle_names import PAGE, filled_in
from gpurt import inference
from gpurt.cli import main
from gpurt.inference import Config, PrecisionType, inert
from gpurt.inference.op_names import onnx_ops
from gpurt.runtime.cpu import executor
from tests.inference.recognizer import assert_scores, line


def scores(config, width=16):
    return inference.create_predictor(config).run([line(width)])[0]


def _from_buffers(program, parameters):
    config = Config()
    config.set_model_buffer(program, len(program), parameters, len(parameters))
    return config


def _set_one_by_one(folder):
    config = Config()
    config.set_params_file(folder / "inference.pdiparams")
    config.set_prog_file(folder / "inference.json")
    return config


@pytest.mark.parametrize(
    "make",
    [
        lambda folder: Config(str(folder)),
        lambda folder: Config(folder / "inference"),
        lambda folder: Config(folder, "inference"),
        lambda folder: Config(folder / "inference.json", folder / "inference.pdiparams"),
        lambda folder: _from_buffers(*((folder / f"inference.{end}").read_bytes() for end in ("json", "pdiparams"))),
        lambda folder: Config(Config(folder)),
        lambda folder: pickle.loads(pickle.dumps(Config(folder))),
        _set_one_by_one,
    ],
)
def test_ways_to_name_a_paddle_model(make, exports):
    assert_scores(scores(make(exports["pir"] / "recognizer")), exports["pir"], 16)


def test_takes_onnx_as_a_file_or_a_buffer(exports, tmp_path):
    path = tmp_path / "model.onnx"
    with pytest.raises(SystemExit, match="0"):
        main(["export", str(exports["desc"] / "recognizer"), "--format", "onnx", "-o", str(path)])
    for config in (Config(path), Config(path, ""), _from_buffers(path.read_bytes(), b"")):
        assert_scores(scores(config), exports["desc"], 16)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: inference.create_predictor(Config()), "names no model"),
        (lambda: inference.create_predictor("model.json"), "Expected a gpurt.inference.Config"),
        (lambda: Config(b"bytes"), "use set_model_buffer"),
        (lambda: Config().set_model_buffer(b"ab", 3, b"", 0), "said to have 3 bytes, but has 2"),
        (lambda: Config().enable_use_gpu(100, -1), "device_id"),
        (lambda: Config().enable_use_gpu(100, 0, "fp16"), "PrecisionType.Half"),
        (lambda: Config().set_trt_dynamic_shape_info({"x": [1]}, {"x": [2]}, {}), "'x', but one is missing"),
        (lambda: Config().set_trt_dynamic_shape_info({"x": [3]}, {"x": [2]}, {"x": [2]}), "range of 'x'"),
        (lambda: inference.PredictorPool(Config(), 0), "1 or more"),
        (inference.XpuConfig, "Kunlun"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(gpurt.Error, match=message):
        mistake()


def test_no_ops_change_no_result_and_their_getters_follow(exports):
    config = Config(exports["pir"] / "recognizer")
    before = scores(config)
    for methods in inert.NO_OPS.values():
        for name, getter in methods.items():
            getattr(config, name)()
            assert getter is None or getattr(config, getter)()
    assert not config.mkldnn_enabled()
    config.enable_new_ir(False)
    assert not config.new_ir_enabled()
    np.testing.assert_array_equal(scores(config), before)


def test_other_hardware_is_refused():
    for methods in inert.REFUSED.values():
        for name, getter in methods.items():
            with pytest.raises(gpurt.Error, match=f"Config.{name} needs"):
                getattr(Config(), name)()
            assert getter is None or not getattr(Config(), getter)()


def test_switching_off_fusion_keeps_the_result(config, exports):
    fused = inference.create_predictor(config).explain()
    config.switch_ir_optim(False)
    predictor = inference.create_predictor(config)
    assert_scores(predictor.run([line(16)])[0], exports["pir"], 16)
    assert "Mul" in predictor.explain()  # The batch norm that would have been folded.
    assert predictor.explain() != fused


def test_the_thread_limit_holds_during_a_run_only(exports, monkeypatch):
    def blas_threads():
        return {each["num_threads"] for each in threadpoolctl.threadpool_info() if each["user_api"] == "blas"}

    seen, config = [], Config(exports["pir"] / "recognizer")
    monkeypatch.setattr(executor, "owned", lambda results, _: (seen.append(blas_threads()), results)[1])
    with threadpoolctl.threadpool_limits(2):
        scores(config)
        config.set_cpu_math_library_num_threads(1)
        scores(config)
        assert [*seen, blas_threads()] == [{2}, {1}, {2}]


def test_half_precision_and_its_options(exports, cuda):
    config = Config(exports["pir"] / "recognizer")
    config.enable_use_gpu(100, 0, PrecisionType.Half)
    half = scores(config)
    assert_scores(half, exports["pir"], 16, "fp16")
    config.exp_disable_mixed_precision_ops({"conv2d", "rnn", "matmul_v2", "feed"})
    assert_scores(scores(config), exports["pir"], 16)
    assert not np.array_equal(scores(config), half)
    config.enable_low_precision_io()
    assert scores(config).dtype == np.float16


def test_paddles_op_names_become_onnx_ones():
    names = ["pd_op.conv2d", "elementwise_add", "hard_swish", "reshape2", "reduce_mean", "layer_norm", "Erf"]
    expected = {"Conv", "Add", "HardSwish", "Reshape", "ReduceMean", "LayerNormalization", "Erf"}
    assert onnx_ops(names, "option") == expected


def test_a_final_2_is_a_version_only_in_paddles_ops_on_shapes(caplog):
    names = ["flatten2", "squeeze2", "transpose2", "unsqueeze2", "atan2", "pd_op.log2_"]
    assert onnx_ops(names, "this option") == {"Flatten", "Squeeze", "Transpose", "Unsqueeze"}
    assert "no effect on 'atan2'" in caplog.text and "no effect on 'pd_op.log2_'" in caplog.text


def test_the_cache_folder_takes_the_kernels(exports, cuda, tmp_path, monkeypatch):
    from gpurt.device import cache, compiler

    used, real = [], compiler.compile_kernels
    monkeypatch.setattr(
        compiler, "compile_kernels", lambda *a: (used.append(cache.DiskCache.for_user("k")), real(*a))[1]
    )
    config = Config(exports["pir"] / "recognizer")
    config.enable_use_gpu(100, 0)
    config.set_optim_cache_dir(tmp_path)
    scores(config)
    used[0].write("key", b"code")
    assert len(list(tmp_path.glob("k/*"))) == 1


def test_a_pool_has_separate_handles(config, exports):
    pool = inference.PredictorPool(config, np.int64(2))
    first, second = pool.retrieve(0), pool.retrive(np.int64(1))
    first.run([line(16)])
    assert_scores(second.run([line(33)])[0], exports["pir"], 33)
    assert first.get_input_handle("image").shape() == [1, 1, 48, 16]
    with pytest.raises(gpurt.Error, match="from 0 to 1"):
        pool.retrieve(2)


def test_standing_in_for_paddle_is_refused_after_paddle_is_imported():
    program = "import sys; from gpurt import inference; sys.modules['paddle'] = sys; inference.install_as_paddle()"
    assert (
        "Paddle is already imported"
        in subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    )


def test_the_manuals_table_is_current():
    assert PAGE.read_text() == filled_in(), "run: python -m docs.paddle_names"


@pytest.mark.skipif("GPURT_PADDLE_API" not in os.environ, reason="GPURT_PADDLE_API names no list of Paddle's names")
def test_every_name_of_paddles_is_there():
    for api in json.loads(Path(os.environ["GPURT_PADDLE_API"]).read_text()).values():
        assert [name for name in api["names"] if not hasattr(inference, name)] == []
        for owner, names in api["methods"].items():
            assert [name for name in names if not hasattr(getattr(inference, owner), name)] == []
        for owner, values in api["enums"].items():
            assert {name: getattr(inference, owner)[name] for name in values} == values
