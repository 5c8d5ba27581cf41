"""Pooling against ONNX Runtime."""

import numpy as np
import pytest

from tests.numpy_ops.evaluation import assert_matches_onnxruntime, normal


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("MaxPool", {}),
        ("MaxPool", {"outputs": 2}),
        ("MaxPool", {"outputs": 2, "storage_order": 1}),
        ("AveragePool", {"count_include_pad": 0}),
        ("AveragePool", {"count_include_pad": 1}),
        ("LpPool", {"p": 3}),
    ],
    ids=str,
)
@pytest.mark.parametrize("ceil_mode", [0, 1])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_any_window(name, options, ceil_mode, rank):
    generator = np.random.default_rng(rank)
    for _ in range(10):
        kernel = generator.integers(1, 5, rank)
        assert_matches_onnxruntime(
            name,
            normal(2, 3, *generator.integers(8, 13, rank).tolist()),
            kernel_shape=kernel.tolist(),
            strides=generator.integers(1, 4, rank).tolist(),
            dilations=generator.integers(1, 3, rank).tolist(),
            pads=generator.integers(np.tile(kernel, 2)).tolist(),
            ceil_mode=ceil_mode,
            **options,
        )


@pytest.mark.parametrize("name", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize("auto_pad", ["VALID", "SAME_UPPER", "SAME_LOWER"])
def test_automatic_padding(name, auto_pad):
    assert_matches_onnxruntime(name, normal(1, 2, 7, 8), kernel_shape=(2, 4), strides=(2, 3), auto_pad=auto_pad)


@pytest.mark.parametrize(
    ("name", "options"), [("MaxPool", {"outputs": 2}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1})]
)
@pytest.mark.parametrize(("size", "kernel", "stride", "pad"), [(1, 2, 2, 0), (2, 3, 2, 0), (1, 4, 3, 1)])
def test_a_window_a_little_larger_than_the_input(name, options, size, kernel, stride, pad):
    window = {"kernel_shape": (kernel, 2), "strides": (stride, 2), "pads": (pad, 0, pad, 0)}
    assert_matches_onnxruntime(name, normal(2, 3, size, 6), **window, **options)


def test_the_overhang_of_ceil_mode_is_not_padding():
    window = {"kernel_shape": [5] * 3, "strides": [3] * 3, "dilations": [2] * 3}
    assert_matches_onnxruntime("AveragePool", normal(1, 1, 32, 32, 32), ceil_mode=1, count_include_pad=1, **window)


def test_padding_never_beats_a_negative_integer():
    x = np.arange(-128, -104, dtype=np.int8).reshape(1, 1, 4, 6)
    assert_matches_onnxruntime("MaxPool", x, kernel_shape=(3, 3), pads=(1, 1, 1, 1))


def test_the_first_of_equal_maxima_is_indexed():
    assert_matches_onnxruntime("MaxPool", np.ones((2, 2, 4, 5), np.float32), outputs=2, kernel_shape=(2, 3))


@pytest.mark.parametrize("name", ["GlobalAveragePool", "GlobalMaxPool"])
@pytest.mark.parametrize("shape", [(2, 3, 5), (2, 3, 1, 1), (1, 2, 3, 4, 5)])
def test_global_pooling(name, shape):
    assert_matches_onnxruntime(name, normal(*shape))
