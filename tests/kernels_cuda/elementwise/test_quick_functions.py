"""The cheap forms of functions stay as close to the maths as their comments say."""

import math

import numpy as np
from onnx import TensorProto

import gpurt
from tests.cases.table import Case


def _run(build, x, cuda, folder):
    return gpurt.load(Case("function", build, ()).save(folder)[0], device=cuda)(x)


def test_gelu_for_16_bit_types_over_every_finite_half(cuda, tmp_path):
    x = np.arange(2**16).astype(np.uint16).view(np.float16)
    x = x[np.isfinite(x)]
    # Fused with the cast, the result is never rounded to 16 bits.
    result = _run(lambda g: g.Cast(g.Gelu(g.input("n", dtype=np.float16)), to=TensorProto.FLOAT), x, cuda, tmp_path)
    expected = [0.5 * each * math.erfc(-each / math.sqrt(2)) for each in x.tolist()]
    np.testing.assert_allclose(result, expected, rtol=0, atol=2e-6)


def test_sigmoid_keeps_small_results(cuda, tmp_path):
    x = np.linspace(-80, 80, 4001, dtype=np.float32)
    result = _run(lambda g: g.Sigmoid(g.input("n")), x, cuda, tmp_path)
    np.testing.assert_allclose(result, 1 / (1 + np.exp(-x.astype(np.float64))), rtol=2e-5)
