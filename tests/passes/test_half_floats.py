"""Rewrites must not overflow or cancel in 16 bits where the model does not. Expected values are sums in float64."""

import numpy as np
import pytest

from gpurt import onnx_backend
from gpurt.graph.facts import facts
from tests.cases.builder import Builder
from tests.passes.running import optimized, run_in_half
from tests.planning import H100


def half(*values):
    return np.array(values, np.float16)


def test_a_batch_norm_whose_mean_is_far_from_zero():
    g = Builder()
    model = g.model(g.BatchNormalization(g.input("n", 1, dtype=np.float16), half(1), half(0), half(1000), half(0.09)))
    x = half([999.5], [1000], [1001])
    (result,) = onnx_backend.run_model(model, x)
    np.testing.assert_allclose(result, (x.astype(float) - 1000) / 0.3, rtol=2e-3, atol=1e-3)


def test_a_product_that_fits_only_once_it_is_scaled():
    g = Builder()
    model = g.model(g.Gemm(g.input("n", 2, dtype=np.float16), half([300], [300]), alpha=0.001))
    np.testing.assert_allclose(onnx_backend.run_model(model, half([200, 200]))[0], [[120]], rtol=1e-3)


def test_a_scale_that_would_flush_a_convolutions_weights_to_zero():
    g = Builder()
    model = g.model(g.Div(g.Conv(g.input("n", 1, 1, 1, dtype=np.float16), half([[[2**-12]]])), half(2**14)))
    assert onnx_backend.run_model(model, half([[[2**15]]]))[0].item() == 2**-11


@pytest.mark.parametrize(("op_type", "constant"), [("Mul", 4096.0), ("Div", 1 / 4096)])
def test_a_large_factor_after_a_lowered_product(op_type, constant):
    g = Builder()
    model = g.model(getattr(g, op_type)(g.MatMul(g.input("n", 1), [[1.0]]), constant))
    assert run_in_half(model, np.array([[100]], np.float32))[0].item() == 409600


@pytest.mark.parametrize(
    ("weights", "fits"),
    [
        ([65504, -65504], True),
        ([0, 0], True),
        ([1, -np.inf], True),
        ([1, np.nan], True),
        ([1, 7e4], False),
        ([1, -7e4], False),
        ([0, -1e-5], False),
        ([np.inf, -7e4], False),
        ([np.nan, 7e4], False),
    ],
)
def test_a_product_is_lowered_only_if_its_finite_weights_fit(weights, fits):
    g = Builder()
    model = g.model(g.MatMul(g.input("n", 1), np.array([weights], np.float32)))
    (product,) = (node for node in optimized(model, H100, "fp16") if node.op_type == "MatMul")
    assert facts(product.inputs[1]).dtype == (np.float16 if fits else np.float32)
