"""Resize against ONNX Runtime."""

import numpy as np
import pytest

from tests.numpy_ops.evaluation import assert_matches_onnxruntime, float32, int64, normal, run_op

TRANSFORMATIONS = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
MODES = [
    *({"nearest_mode": each} for each in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")),
    {"mode": "linear"},
    {"mode": "cubic"},
    {"mode": "cubic", "cubic_coeff_a": -0.5, "exclude_outside": 1},
]


@pytest.mark.parametrize("transformation", TRANSFORMATIONS)
@pytest.mark.parametrize("mode", MODES, ids=str)
def test_scales_and_sizes(transformation, mode):
    x, attributes = normal(2, 2, 8, 10), {"coordinate_transformation_mode": transformation, **mode}
    for scales in [(2, 2), (4, 1), (0.5, 0.5), (1.5, 0.75), (8, 3)]:
        assert_matches_onnxruntime("Resize", x, None, float32(1, 1, *scales), atol=1e-4, **attributes)
    for sizes in [(16, 20), (5, 13), (1, 1), (8, 10)]:
        assert_matches_onnxruntime("Resize", x, None, None, int64(2, 2, *sizes), atol=1e-4, **attributes)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_antialiasing(mode):
    x, sizes = normal(1, 2, 17, 24), int64(1, 2, 5, 9)
    assert_matches_onnxruntime("Resize", x, None, None, sizes, mode=mode, antialias=1, exclude_outside=1)


def test_a_scale_that_float32_cannot_hold():
    assert_matches_onnxruntime("Resize", normal(1, 1, 10, 9), None, float32(1, 1, 0.7, 1 / 3), mode="linear")


def test_cropping_past_the_edge():
    roi = float32(0, 0, -0.2, 0.3, 1, 1, 0.9, 1.4)
    attributes = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 7.0, "mode": "linear"}
    assert_matches_onnxruntime("Resize", normal(1, 2, 6, 7), roi, None, int64(1, 2, 5, 8), **attributes)


def test_nearest_keeps_integers():
    assert_matches_onnxruntime("Resize", np.arange(12, dtype=np.uint8).reshape(1, 1, 3, 4), None, float32(1, 1, 2, 3))


@pytest.mark.parametrize("scales", [(1, 1, 2), (1, 1, 0, 2), (1, 1, np.nan, 2)])
def test_bad_scales(scales):
    with pytest.raises(ValueError, match="scales"):
        run_op("Resize", normal(1, 1, 4, 4), None, float32(*scales))


@pytest.mark.parametrize("transformation", TRANSFORMATIONS)
@pytest.mark.parametrize("nearest_mode", ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
def test_sizes_at_which_the_last_bit_chooses_the_element(transformation, nearest_mode):
    attributes = {"coordinate_transformation_mode": transformation, "nearest_mode": nearest_mode}
    for width, wanted in [(14, 2), (18, 10), (26, 22), (7, 21), (3, 33), (30, 9)]:
        assert_matches_onnxruntime("Resize", normal(1, 1, 2, width), None, None, int64(1, 1, 2, wanted), **attributes)


def test_a_scale_that_changes_no_size_moves_nothing():
    assert_matches_onnxruntime("Resize", normal(1, 1, 13, 3), None, float32(1, 1, 1.02, 1.02), mode="linear")
