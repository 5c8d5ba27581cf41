"""Paddle Inference as a peer, where Paddle is installed: one program, run through each package's predictor."""

import numpy as np
import pytest

from bench.agreement import disagreement
from gpurt import inference
from gpurt.tools.profiling import timing

paddle = pytest.importorskip("paddle")


@pytest.fixture(scope="module", params=["resnet50", "mobilenet_v2"])
def exported(request, tmp_path_factory):
    """As in the other workloads, batch norms get statistics, or the output would hardly depend on the input."""
    paddle.seed(0)
    paddle.set_device("cpu")
    network = getattr(paddle.vision.models, request.param)()
    for layer in network.sublayers():
        if isinstance(layer, paddle.nn.BatchNorm2D):
            layer._momentum = 0.0
            layer.weight.set_value(paddle.uniform(layer.weight.shape, min=0.4, max=0.8))
            layer.bias.set_value(paddle.normal(0.5, 0.2, layer.bias.shape))
    network(paddle.to_tensor(images(8, 100)))
    network.eval()
    prefix = tmp_path_factory.mktemp("paddle") / "inference"
    paddle.jit.save(network, str(prefix), [paddle.static.InputSpec([-1, 3, 224, 224], "float32", "image")])
    program = next(path for suffix in (".json", ".pdmodel") if (path := prefix.with_suffix(suffix)).exists())
    return request.param, network, (str(program), str(prefix.with_suffix(".pdiparams")))


def images(batch, seed):
    random = np.random.default_rng(seed)
    blotches = random.standard_normal((batch, 3, 4, 4), np.float32).repeat(56, 2).repeat(56, 3)
    return blotches + random.standard_normal(blotches.shape, np.float32) / 2


def host_to_host(package, files, device, precision, x):
    config = package.Config(*files)
    config.disable_glog_info()
    if device != "cpu":
        kind = package.PrecisionType.Half if precision == "fp16" else package.PrecisionType.Float32
        config.enable_use_gpu(100, int(device.removeprefix("cuda:")), kind)
    else:
        config.set_cpu_math_library_num_threads(2)
    predictor = package.create_predictor(config)
    image, output = predictor.get_input_handle("image"), predictor.get_output_handle(predictor.get_output_names()[0])

    def call():
        image.copy_from_cpu(x)
        predictor.run()
        return output.copy_to_cpu()

    return timing.Work(call)


@pytest.mark.parametrize("batch", [1, 32])
def test_paddle_inference(exported, batch, device, timed_precision, record, pytestconfig):
    if device != "cpu" and (not paddle.is_compiled_with_cuda() or timed_precision != "fp16"):
        pytest.skip("needs Paddle's GPU build, and fp16: its float32 uses TF32")
    name, network, files = exported
    x = images(batch, 0)
    with paddle.no_grad():
        expected, unrelated = (network(paddle.to_tensor(each)).numpy() for each in (x, images(batch, 1)))
    for runner, package in (("gpurt", inference), ("paddle", paddle.inference)):
        work = host_to_host(package, files, device, timed_precision, x)
        result = timing.measure(work, pytestconfig.getoption("--seconds"))
        assert disagreement(work.call(), expected, timed_precision) is None
        assert disagreement(work.call(), unrelated, timed_precision), "the comparison cannot tell two inputs apart"
        record(f"paddle_{name}:{batch}", runner, result.median)
