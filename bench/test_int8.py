"""ResNet-50 with its published weights in int8: as accurate as ONNX Runtime makes it, and faster than fp16."""

import functools

import numpy as np
import onnx_ir as ir
import onnxruntime
from onnxruntime import quantization

import gpurt
from bench import pretrained, runners
from gpurt.backends.onnx_runtime_quantized import make_products_exact
from gpurt.tools.profiling import timing

SPEED_UP = 1.3
# Its defaults put Q/DQ round every op. The second choice spares all but the products, as gpurt does.
OPS = {"all ops": None, "products": ["Conv", "Gemm", "MatMul"]}


@functools.cache
def samples():
    return pretrained.crops(pretrained.CALIBRATION_PICTURES, 4)[:, None]


@functools.cache
def pictures():
    return pretrained.crops(pretrained.TEST_PICTURES, 8)


@functools.cache
def table(*method):
    return gpurt.calibrate(pretrained.resnet50(), samples(), *method)


def in_onnx_runtime(path):
    make_products_exact(model := ir.load(path), onnxruntime)  # Or some CPUs would lower the bar.
    session = onnxruntime.InferenceSession(ir.to_proto(model).SerializeToString(), providers=["CPUExecutionProvider"])
    return session.run(None, {"image": pictures()})[0]


@functools.cache
def float_logits():
    return in_onnx_runtime(pretrained.resnet50())


def cosine(logits, label):
    """The mean, over the first pictures, of the cosine with float32's logits."""
    a, b = logits.astype(np.float64), float_logits()[: len(logits)].astype(np.float64)
    cosines = (a * b).sum(1) / (np.linalg.norm(a, axis=1) * np.linalg.norm(b, axis=1))
    same = int((a.argmax(1) == b.argmax(1)).sum())
    print(f"{label}: mean cosine {cosines.mean():.6f}, least {cosines.min():.6f}, same class for {same} of {len(a)}")
    return cosines.mean()


class Reader(quantization.CalibrationDataReader):
    def __init__(self):
        self._feeds = ({"image": each} for each in samples())

    def get_next(self):
        return next(self._feeds, None)


def onnx_runtime_cosines(folder):
    prepared, quantized = folder / "prepared.onnx", folder / "quantized.onnx"
    quantization.quant_pre_process(pretrained.resnet50(), prepared)
    for method in ("MinMax", "Percentile", "Entropy"):
        for label, ops in OPS.items():
            quantization.quantize_static(
                prepared,
                quantized,
                Reader(),
                op_types_to_quantize=ops and [*ops, "Relu"],  # Or it would spend half the levels before a ReLU.
                per_channel=True,
                activation_type=quantization.QuantType.QUInt8,
                calibrate_method=quantization.CalibrationMethod[method],
            )
            yield cosine(in_onnx_runtime(quantized), f"ONNX Runtime, {method}, {label}")


def test_int8_accuracy(device, tmp_path):
    def ours(*method):
        model = gpurt.load(pretrained.resnet50(), device, "int8", calibration=table(*method))
        logits = np.concatenate([model(batch) for batch in np.split(pictures(), 6)])
        return cosine(logits, f"gpurt on {device}, {table(*method).method}")

    by_default = ours()
    for method in sorted({"minmax", "percentile", "entropy"} - {table().method}):
        ours(method)
    assert by_default >= max(onnx_runtime_cosines(tmp_path))


def test_int8_against_fp16(gpu, record, pytestconfig):
    def median(precision, **options):
        model = gpurt.load(pretrained.resnet50(), gpu, precision, **options)
        with timing.resident(model, {"image": pictures()[:32]}) as work:
            result = timing.measure(work, pytestconfig.getoption("--seconds"))
            logits = work.call()
            work.synchronize()
            assert cosine(runners.to_host(logits), precision) > 0.99
        return result.median

    int8, fp16 = median("int8", calibration=table()), median("fp16")
    record("resnet50-pretrained:32", "gpurt_fp16", fp16, precision="int8")
    record("resnet50-pretrained:32", "gpurt", int8, precision="int8")
    assert fp16 / int8 >= SPEED_UP
