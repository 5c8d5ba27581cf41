"""Quantised models through the ONNX Runtime backend, against ONNX's reference evaluator, whose sums are exact."""

from functools import partial

import numpy as np
import onnx_ir as ir
import onnxruntime
import pytest
from onnx.reference import ReferenceEvaluator

from gpurt import inference
from gpurt.backends import onnx_runtime_quantized
from tests.cases.builder import Builder
from tests.comparison import assert_matches
from tests.kernels_cuda.gemm import quantized_cases as quantized
from tests.kernels_cuda.gemm.quantized_cases import byte_input, levels, pair, weights

STEP = np.float32(2**-4)


def shared_weights(g):
    weight, zero_point = g.constant(levels(32, 8)), g.constant(np.int8(5))
    x = byte_input(g, "n", 32)
    products = [g.MatMulInteger(x, weight, np.uint8(each), zero_point) for each in (0, 9)]
    return [*products, g.Cast(weight, to=6)]


def in_a_branch(g):
    x, weight = byte_input(g, "n", 32), g.constant(levels(32, 8))
    branches = {name: g.subgraph(lambda: g.MatMulInteger(x, weight)) for name in ("then_branch", "else_branch")}
    return g.If(g.input(dtype=bool), **branches)


def integer_convolution(g):
    return g.ConvInteger(byte_input(g, "n", 8, "h", "w"), levels(4, 8, 3, 3), np.uint8(7), pads=[1] * 4)


def linear_product(g, dtype):
    x, weight = (byte_input(g, "n", 32, dtype=dtype), STEP, dtype(3)), (levels(32, 8), STEP / 128, np.int8(0))
    return g.QLinearMatMul(*x, *weight, STEP, dtype(100))


def fused_convolution(g, dtype):
    x = pair(g, g.input("n", 16, "h", "w"), 2**-5, dtype(100))
    weight = g.DequantizeLinear(levels(8, 16, 3, 3), np.full(8, 2**-11, np.float32), axis=0)
    return pair(g, g.Conv(x, weight, pads=[1] * 4), 2**-5, dtype(100))


def scales_along_the_depth(g, op_type, axis, **attributes):
    is_image = op_type == "Conv"
    x = pair(g, g.input("n", 16, *["h", "w"] * is_image), 2**-5, np.uint8(128))
    product = getattr(g, op_type)(x, weights(g, 16, 16, *[1, 1] * is_image, axis=axis), **attributes)
    return pair(g, product, 2**-5, np.uint8(128))


MODELS = {
    "exact_sums": quantized.exact_sums,
    "dynamic_quantization": quantized.dynamic_quantization,
    "padding_is_the_zero_point": quantized.padding_is_the_zero_point,
    "shared_weights": shared_weights,
    "in_a_branch": in_a_branch,
    "integer_convolution": integer_convolution,
    "unsigned_product": partial(linear_product, dtype=np.uint8),
    "signed_product": partial(linear_product, dtype=np.int8),
    "unsigned_convolution": partial(fused_convolution, dtype=np.uint8),
    "signed_convolution": partial(fused_convolution, dtype=np.int8),
    "depth_of_a_float_product": quantized.scales_along_the_depth_stay_floats,
    "depth_of_matmul": partial(scales_along_the_depth, op_type="MatMul", axis=0),
    "depth_of_gemm": partial(scales_along_the_depth, op_type="Gemm", axis=-1, transB=1),
    "depth_of_conv": partial(scales_along_the_depth, op_type="Conv", axis=1),
}


@pytest.mark.parametrize("rewrites", ["where this CPU needs it", "always"])
@pytest.mark.parametrize("optimizes", [True, False])
@pytest.mark.parametrize("name", MODELS)
def test_quantized_models_are_exact(name, optimizes, rewrites, tmp_path, monkeypatch):
    if rewrites == "always":
        monkeypatch.setattr(onnx_runtime_quantized, "_saturates", lambda runtime: True)
    g = Builder(21)
    model = g.model(MODELS[name](g))
    (path := tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    config = inference.Config(path)
    config.enable_onnxruntime()
    config.switch_ir_optim(optimizes)
    feeds = g.feeds({"m": 3, "n": 2, "t": 7, "h": 5, "w": 7})
    outputs = inference.create_predictor(config).run(list(feeds.values()))
    for actual, expected in zip(outputs, ReferenceEvaluator(model).run(None, feeds), strict=True):
        assert_matches(actual, np.asarray(expected))


@pytest.mark.parametrize(("build", "still_read"), [(in_a_branch, []), (shared_weights, [(32, 8)])])
def test_replaced_weights_stay_only_if_still_read(build, still_read, monkeypatch):
    monkeypatch.setattr(onnx_runtime_quantized, "_saturates", lambda runtime: True)
    g = Builder(21)
    model = ir.from_proto(g.model(build(g)))
    onnx_runtime_quantized.make_products_exact(model, onnxruntime)
    kept = [value.const_value.numpy() for value in model.graph.initializers.values()]
    assert [array.shape for array in kept if array.dtype == np.int8] == still_read
