"""A calibrated model on every backend, against ONNX Runtime on its exported Q/DQ file."""

import pickle
import re
import subprocess
import sys
from collections import Counter
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

import gpurt
from gpurt.cli import main
from gpurt.plan import report
from tests.comparison import assert_matches, cosine, reference_session
from tests.nvrtc import assert_compiles
from tests.planning import plan_for_h100
from tests.real_models.test_resnet import resnet50
from tests.tools.calibration.networks import images, linear, quantizers, saved, small_resnet


def command(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(list(map(str, arguments)))
    return stop.value.code


@pytest.fixture(scope="module")
def net(tmp_path_factory):
    folder = tmp_path_factory.mktemp("net")
    path, builder = saved(small_resnet, folder)
    (samples := folder / "samples").mkdir()
    for number, feeds in enumerate(images(builder)):
        np.savez(samples / f"{number}.npz", **feeds) if number % 2 else np.save(samples / f"{number}.npy", feeds["x0"])
    table, exported = folder / "table.json", folder / "int8.onnx"
    assert command("calibrate", path, samples, "-o", table) == 0
    flags = ("--precision", "int8", "--calibration", table)
    assert command("export", path, "--format", "onnx", *flags, "-o", exported) == 0
    (feeds,) = images(builder, 1, first_seed=7)
    exact, expected = (reference_session(each).run(None, feeds)[0] for each in (path, exported))
    return SimpleNamespace(**locals(), x=feeds["x0"])


def test_the_command_gives_the_functions_table(net):
    assert gpurt.Calibration.load(net.table) == gpurt.calibrate(net.path, images(net.builder))


def test_the_exported_file_is_standard_and_near_float32(net):
    onnx.checker.check_model(model := onnx.load(net.exported), full_check=True)
    assert [each.name for each in model.graph.output] == [each.name for each in onnx.load(net.path).graph.output]
    # All but the first layer, whose 3 channels gain nothing. After a ReLU, every level is positive.
    assert [(zero.dtype, zero) for _, zero in quantizers(net.exported)] == [(np.uint8, 0)] * 3
    weights = [each.dims for each in model.graph.initializer if each.data_type == onnx.TensorProto.INT8]
    assert sorted(np.prod(each) for each in weights if len(each) > 1) == [160, 512, 4608]
    assert 0.999 < cosine(net.expected, net.exact) < 1 - 1e-7


def test_the_cpu_simulates_that_file(net, tmp_path):
    model = gpurt.load(net.path, "cpu", "int8", calibration=net.table)
    assert model.precision == "int8"
    assert "3 of 4 " in model.explain() and "simulates" in model.explain()
    in_onnx_runtime = gpurt.load(net.path, "cpu", "int8", "onnxruntime", calibration=net.table)
    assert cosine(in_onnx_runtime(net.x), net.expected) > 0.9999
    for each in (model, pickle.loads(pickle.dumps(model)), gpurt.load(net.exported, "cpu", "int8")):
        assert_matches(each(net.x), net.expected)
    np.save(x := tmp_path / "x.npy", net.x)
    assert command("run", net.path, "-i", f"x0={x}", "--device", "cpu", *net.flags, "-o", tmp_path / "y.npz") == 0
    assert_matches(*np.load(tmp_path / "y.npz").values(), net.expected)


def test_a_gpu_keeps_bytes_between_convolutions(net, cuda, emulated):
    model = gpurt.load(net.path, cuda, "int8", calibration=net.table)
    assert_matches(model(net.x), net.expected, "fp16")
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model))(net.x), model(net.x))
    (segment,) = model._plan.steps
    labels = [launch.label for launch in segment.launches if not launch.is_alternative]
    assert not report.fallbacks(model._plan)
    firsts = [label.split()[0] for label in labels]
    assert firsts[firsts.index("MaxPool") :][:4] == ["MaxPool", "ConvInteger", "ConvInteger", "GlobalAveragePool"]
    assert "MatMulInteger" in firsts
    assert "simulates" not in model.explain()
    if emulated:
        kernels = {launch.kernel.function: launch.kernel for launch in segment.launches if "Integer" in launch.label}
        assert_compiles(kernels.values(), [model._gpu.capability])


@pytest.mark.parametrize(
    "layer",
    [
        lambda g: g.Conv(g.input(1, 32, 3, 3), g.weight(6, 16, 3, 3), group=2),
        lambda g: g.Conv(g.input(1, 16, 3), g.weight(6, 16, 3), g.normal(6)),
        lambda g: g.Gemm(g.input(16, 1), g.weight(6, 16), g.normal(6), transA=1, transB=1, alpha=0.5),
        lambda g: g.MatMul(g.input(16), g.Transpose(g.weight(6, 16))),
    ],
)
def test_rounding_the_weights_leaves_the_mean_input_exact(layer, tmp_path):
    path, builder = saved(layer, tmp_path)
    shape = builder.feeds({})["x0"].shape
    levels = np.linspace(0, 255, max(shape)).round().reshape([size if size == max(shape) else 1 for size in shape])
    x = np.broadcast_to(levels, shape).astype(np.float32)
    model = gpurt.load(path, "cpu", "int8", calibration=gpurt.calibrate(path, [x], "minmax"))
    assert "1 of 1 " in model.explain()
    assert_matches(model(x), reference_session(path).run(None, {"x0": x})[0])


def test_kept_layers_stay_exact(tmp_path):
    path, builder = saved(linear, tmp_path)
    feeds = builder.feeds({"n": 5})
    table, (name,) = gpurt.calibrate(path, [feeds]), (node.name for node in onnx.load(path).graph.node)
    model = gpurt.load(path, "cpu", "int8", calibration=table, keep_fp32=[name])
    assert_matches(model(**feeds), reference_session(path).run(None, feeds)[0])
    assert "0 of 1 " in model.explain()


def test_a_package_simulates_it_too(net, tmp_path):
    assert command("export", net.path, "--format", "python", *net.flags, "-o", tmp_path / "small") == 0
    np.save(tmp_path / "small" / "x.npy", net.x)
    program = "import numpy, small; numpy.save('y.npy', small.run(numpy.load('x.npy')))"
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path / "small", check=True)
    assert_matches(np.load(tmp_path / "small" / "y.npy"), net.expected)


def test_tensorrt_builds_it_whole(net, tmp_path, monkeypatch):
    from gpurt.tools.export import export_engines

    monkeypatch.setitem(sys.modules, "tensorrt", None)  # Full TensorRT would need a GPU.
    profile = {"x0": gpurt.Profile((1, 3, 8, 8), (1, 3, 8, 8), (2, 3, 16, 16))}
    (engine,) = export_engines(net.path, tmp_path, "int8", [profile], net.table).engines
    assert Counter(engine.ops) >= Counter(Conv=3, MatMul=1, QuantizeLinear=3, DequantizeLinear=6)


def test_bad_samples_are_named(net, tmp_path, capsys):
    (tmp_path / "a.npy").write_text("not an array")
    for samples, message in ((tmp_path, "a.npy holds no numeric arrays"), (tmp_path / "absent", "found none at")):
        assert command("calibrate", net.path, samples, "-o", tmp_path / "table.json") == 1
        assert message in capsys.readouterr().err
    assert not (tmp_path / "table.json").exists()


def test_every_convolution_of_resnet_50_is_one_launch_that_writes_no_more_than_16_bits(tmp_path):
    path, builder = saved(resnet50, tmp_path)
    table = gpurt.calibrate(path, [builder.feeds({"n": 1, "h": 32, "w": 32})], "minmax")
    (segment,) = plan_for_h100(path, "int8", calibration=table).steps
    launches = [launch for launch in segment.launches if not launch.is_alternative]
    assert len(launches) == 57  # 53 convolutions, two poolings, and the classifier with its quantisation.
    written = [re.search(r"(.*)\* out;", each.kernel.definitions)[1].strip() for each in launches[2:54]]
    # Four shortcuts, and what is pooled.
    assert Counter(written) == {"unsigned char": 47, "half": 5}
