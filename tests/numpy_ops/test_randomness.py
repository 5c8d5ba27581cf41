"""Random ops, by the moments of their distributions."""

import math

import numpy as np
import pytest

from gpurt import numpy_ops
from tests.numpy_ops.evaluation import ir_node, run_op

SHAPE = (200, 200)
LIKE = np.full(SHAPE, 0.25, np.float64)
CASES = [
    ("RandomUniform", [], {"shape": SHAPE, "low": 1.0, "high": 4.0}, np.float32, 2.5, 3 / math.sqrt(12)),
    ("RandomUniformLike", [LIKE], {}, np.float64, 0.5, 1 / math.sqrt(12)),
    ("RandomNormal", [], {"shape": SHAPE, "mean": -1.0, "scale": 2.0}, np.float32, -1, 2),
    ("RandomNormalLike", [LIKE], {"dtype": 1}, np.float32, 0, 1),
    ("Bernoulli", [LIKE], {}, np.float64, 0.25, math.sqrt(0.25 * 0.75)),
]


@pytest.mark.parametrize(("name", "inputs", "attributes", "dtype", "mean", "deviation"), CASES)
def test_distribution_and_seed(name, inputs, attributes, dtype, mean, deviation):
    values = run_op(name, *inputs, seed=1.0, **attributes)
    assert (values.dtype, values.shape) == (dtype, SHAPE)
    assert (values.mean(), values.std()) == pytest.approx((mean, deviation), abs=0.02 * deviation)
    assert np.array_equal(values, run_op(name, *inputs, seed=1.0, **attributes))
    assert not np.array_equal(run_op(name, *inputs, **attributes), run_op(name, *inputs, **attributes))
    assert numpy_ops.is_random(ir_node(name, inputs, **attributes))


def test_dropout_in_training_keeps_the_mean():
    values, kept = run_op("Dropout", LIKE, np.array(0.75), np.array(True), outputs=2, seed=1)
    assert kept.mean() == pytest.approx(0.25, abs=0.01)
    np.testing.assert_array_equal(values, kept * 1.0)


def test_dropout_is_random_only_if_it_may_train():
    assert not numpy_ops.is_random(ir_node("Dropout", [LIKE]))
    assert numpy_ops.is_random(ir_node("Dropout", [LIKE, None, np.array(True)]))
