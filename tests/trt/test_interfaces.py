"""TensorRT through Paddle's Config, and through the command."""

import gc
import shutil

import numpy as np
import pytest

import gpurt
from examples.paddle import as_in_paddleocr, tensorrt_profile
from gpurt import inference
from gpurt.cli import main
from gpurt.device import Device
from tests.comparison import assert_matches
from tests.inference.fixtures.samples import sample
from tests.inference.recognizer import assert_scores, line


@pytest.mark.parametrize("form", ["desc", "pir"])
def test_the_example_answers_from_one_engine_inside_its_range(form, tensorrt, exports, warnings):
    folder = exports[form] / "small"
    predictor, cpu = tensorrt_profile.create(folder), gpurt.load(folder, device="cpu")
    assert ": 1 engine(s)" in predictor.explain()
    for side in range(3, 12):
        image, before = sample((1, 1, side, side)), tensorrt and len(tensorrt.profiles_run)
        result = tensorrt_profile.run(predictor, image)
        assert_matches(result, cpu(image))
        assert_matches(result, np.load(folder / "expected.npz")[str(side)])
        assert tensorrt is None or len(tensorrt.profiles_run) - before == (side <= 10)
        assert len(warnings()) == (side > 10)


def test_paddleocr_collects_ranges_on_its_first_start_and_uses_them_on_the_next(full, exports, tmp_path):
    folder = shutil.copytree(exports["pir"] / "recognizer", tmp_path / "model")
    predictor = as_in_paddleocr.create(folder, use_gpu=True, use_tensorrt=True)
    as_in_paddleocr.read(predictor.clone(), [line(33), line(129)])
    assert not full.profiles_run
    assert not (folder / "rec_trt_dynamic_shape.txt").exists()
    del predictor
    gc.collect()

    predictor = as_in_paddleocr.create(folder, use_gpu=True, use_tensorrt=True)
    builds = full.calls["build_serialized_network"]
    for width, is_in_range in ((71, True), (200, False), (48, True)):
        before = len(full.profiles_run)
        assert_scores(as_in_paddleocr.read(predictor, [line(width)])[0], exports["pir"], width)
        assert (len(full.profiles_run) > before) == is_in_range
    assert full.calls["build_serialized_network"] == builds > 0


def config_for(exports, name="image", low=(1, 1, 3, 3)):
    config = inference.Config(exports["pir"] / "small")
    config.enable_use_gpu(100, 0)
    config.enable_tensorrt_engine(min_subgraph_size=1)
    config.set_trt_dynamic_shape_info({name: low}, {name: low}, {name: low})
    return config


def test_ops_are_kept_out_by_paddles_names(full, exports):
    config = config_for(exports)
    config.exp_disable_tensorrt_ops(["relu"])
    text = inference.create_predictor(config).explain()
    assert ": 2 engine(s)" in text
    assert "Not in an engine: 1 x Relu" in text


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [
        ("picture", (1, 1, 3, 3), "'picture', but no input has that name"),
        ("image", (1, 3, 3), "Expected rank 4 for the input 'image'"),
        ("image", (1, 2, 3, 3), "Expected size 1 along axis 1 of the input 'image'"),
    ],
)
def test_a_wrong_profile_is_refused_by_name(name, shape, message, full, exports):
    with pytest.raises(gpurt.Error, match=message):
        inference.create_predictor(config_for(exports, name, shape))


def test_a_load_uploads_each_weight_once(full, subject, monkeypatch):
    def build(g):
        """The trial of the engine needs the first weight. The second is behind a host op, so in no engine."""
        hidden = g.Tanh(g.Relu(g.MatMul(g.input("n", 8), g.weight(8, 64))))
        return g.MatMul(g.Hardmax(hidden), g.weight(64, 72))

    monkeypatch.setenv("GPURT_EXPERIMENTS", "none")  # So that weights keep their sizes.
    sizes, upload = [], Device.upload
    monkeypatch.setattr(Device, "upload", lambda *arguments: (sizes.append(arguments[3]), upload(*arguments))[1])
    model = subject(build)
    loaded = gpurt.load(model.path, backend="tensorrt", shapes=model.profile(n=(1, 3, 5)))
    assert ": 1 engine(s)" in loaded.explain()
    assert (sizes.count(8 * 64 * 4), sizes.count(64 * 72 * 4)) == (1, 1)
    model.check(loaded._executor, n=2)


def test_tensorrt_on_the_cpu_is_refused(exports):
    with pytest.raises(gpurt.Error, match="TensorRT needs a GPU"):
        gpurt.load(exports["pir"] / "small", device="cpu", backend="tensorrt")


def export(folder, destination, *options):
    with pytest.raises(SystemExit) as stopped:
        main(["export", str(folder), "--format", "tensorrt", "-o", str(destination), *options])
    return stopped.value.code


def test_exported_engines_serve_as_the_cache(rtx, exports, tmp_path):
    folder, profile = exports["desc"] / "small", gpurt.Profile((1, 1, 3, 3), (1, 1, 3, 3), (1, 1, 10, 10))
    assert export(folder, tmp_path / "engines", "--shape", "image=1x1x3x3:1x1x3x3:1x1x10x10") == 0
    assert len(list(tmp_path.glob("engines/*.engine"))) == rtx.calls["build_serialized_network"] == 1
    model = gpurt.load(folder, backend="tensorrt", shapes={"image": profile}, cache_dir=tmp_path / "engines")
    assert_matches(model(sample((1, 1, 7, 7))), np.load(folder / "expected.npz")["7"])
    assert rtx.calls["build_serialized_network"] == 1
    assert "from the cache" in model.explain()


def test_export_invents_no_range(rtx, exports, tmp_path, capsys):
    assert export(exports["desc"] / "small", tmp_path / "engines") == 1
    assert "Give each open input a min, opt and max shape" in capsys.readouterr().err
