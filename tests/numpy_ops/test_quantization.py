"""Quantised products with a scale for each output channel, which ONNX's node cases leave out."""

import numpy as np
import pytest

from tests.numpy_ops.evaluation import float32, run_onnxruntime, run_op


@pytest.mark.parametrize(
    ("name", "x_shape", "w_shape"), [("QLinearConv", (2, 2, 5, 6), (3, 2, 3, 3)), ("QLinearMatMul", (2, 4, 7), (7, 3))]
)
def test_a_scale_for_each_channel(name, x_shape, w_shape):
    random = np.random.default_rng(0)
    x = (random.integers(0, 100, x_shape, np.uint8), np.float32(0.02), np.uint8(50))
    w = (random.integers(-60, 60, w_shape, np.int8), float32(0.01, 0.02, 0.05), np.zeros(3, np.int8))
    bias = [np.array([900, -700, 0], np.int32)] * (name == "QLinearConv")
    inputs = [np.asarray(each) for each in (*x, *w, np.float32(0.03), np.uint8(128), *bias)]
    np.testing.assert_array_equal(run_op(name, *inputs), run_onnxruntime(name, *inputs)[0], strict=True)
