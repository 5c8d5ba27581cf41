"""Accuracy over the whole range, and at the edges where NumPy's conventions are not ONNX's."""

import math

import numpy as np
import pytest

from tests.numpy_ops.evaluation import assert_matches_onnxruntime, assert_same, float32, int64, normal, run_op

# More than one block, and out to where powers overflow.
SWEEP = np.concatenate([np.linspace(-12, 12, 70001), np.logspace(-30, 30, 200), -np.logspace(-30, 30, 200)])
SWEEP = SWEEP.astype(np.float32)


def exactly(function):
    return np.array([function(each) for each in SWEEP.tolist()]).astype(np.float32)


def test_erf():
    assert_same(run_op("Erf", SWEEP), exactly(math.erf), rtol=5e-7, atol=0)
    assert_same(run_op("Erf", float32(np.inf, -np.inf, np.nan)), float32(1, -1, np.nan), rtol=0, atol=0)


def test_gelu():
    assert_same(run_op("Gelu", SWEEP), exactly(lambda x: x / 2 * math.erfc(-x / math.sqrt(2))), rtol=1e-6, atol=3e-7)


@pytest.mark.parametrize(
    "name", ["Sigmoid", "Softplus", "Mish", "HardSwish", "HardSigmoid", "Elu", "LeakyRelu", "Relu"]
)
def test_activations(name):
    assert_matches_onnxruntime(name, SWEEP, atol=1e-6)


@pytest.mark.parametrize("name", ["Softmax", "LogSoftmax"])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_softmax_of_large_and_equal_scores(name, axis):
    assert_matches_onnxruntime(name, np.round(normal(30, 40, 50)) + 1000, axis=axis)


def test_layer_normalization_far_from_zero():
    x = normal(300, 200) + 1000
    exact = x.astype(np.float64)
    expected = (exact - exact.mean(1, keepdims=True)) / np.sqrt(exact.var(1, keepdims=True) + 1e-5)
    assert_same(run_op("LayerNormalization", x, np.ones(200, np.float32)), expected.astype(np.float32), atol=5e-4)


@pytest.mark.parametrize(("name", "attributes"), [("Div", {}), ("Mod", {}), ("Mod", {"fmod": 1})])
def test_integer_division_of_every_sign(name, attributes):
    assert_matches_onnxruntime(name, int64(7, -7, 7, -7, 0), int64(2, 2, -2, -2, 5), **attributes)
    with pytest.raises(ValueError, match="division by zero"):
        run_op(name, int64(1), int64(0), **attributes)


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_slices_are_clamped(step):
    bounds = [-(2**63), -9, -2, 0, 3, 9]
    for start in [*bounds, 2**63 - 1]:
        for end in bounds:
            assert_matches_onnxruntime("Slice", normal(5), int64(start), int64(end), int64(0), int64(step))


@pytest.mark.parametrize("index", [5, -6])
def test_an_index_out_of_range(index):
    with pytest.raises(IndexError, match=f"index {index} is out of range"):
        run_op("Gather", normal(5, 2), int64(0, index))


def test_empty_index_tuples_address_the_whole_tensor():
    result = run_op("ScatterND", float32(1, 2), np.zeros((2, 0), np.int64), float32([3, 4], [5, 6]), reduction="add")
    assert_same(result, float32(9, 12))


def test_a_slope_that_is_not_finite_leaves_positive_numbers_alone():
    assert_matches_onnxruntime("PRelu", float32(2, 2, -2, 0), float32(np.inf, np.nan, np.inf, 3))


def test_sampling_outside_an_image_does_not_read_the_nan_at_its_edge():
    image, grid = float32(np.nan, 1, 2, np.inf).reshape(1, 1, 2, 2), float32(-3, -3, 3, 3).reshape(1, 1, 2, 2)
    assert_same(run_op("GridSample", image, grid), np.zeros((1, 1, 1, 2), np.float32))


def test_an_aligned_grid_of_one_pixel_lies_at_the_centre():
    """As in PyTorch. ONNX Runtime puts it at an edge."""
    grid = run_op("AffineGrid", np.eye(2, 3, dtype=np.float32)[None], int64(1, 1, 1, 3), align_corners=1)
    assert_same(grid, float32(-1, 0, 0, 0, 1, 0).reshape(1, 1, 3, 2))
