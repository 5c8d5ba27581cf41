"""Convolution and its transpose against ONNX Runtime, over mixes of attributes that the node cases leave out."""

import numpy as np
import pytest

from tests.numpy_ops.evaluation import assert_matches_onnxruntime, assert_same, normal, run_onnxruntime, run_op

# (channels in, channels out, groups)
CHANNELS = [(3, 4, 1), (6, 4, 2), (2, 2, 2), (20, 20, 20), (3, 6, 3), (1, 1, 1)]


def random_geometry(generator, rank):
    def draw(low, high, count=rank):
        return generator.integers(low, high + 1, count).tolist()

    return draw(9, 13), draw(1, 4), {"strides": draw(1, 3), "dilations": draw(1, 2), "pads": draw(0, 3, 2 * rank)}


@pytest.mark.parametrize(("inputs", "outputs", "group"), CHANNELS)
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_conv_with_any_window(rank, inputs, outputs, group):
    generator = np.random.default_rng(rank)
    for trial in range(12):
        size, kernel, attributes = random_geometry(generator, rank)
        x, w = normal(1 + trial % 3, inputs, *size), normal(outputs, inputs // group, *kernel)
        bias = normal(outputs) if trial % 2 else None
        assert_matches_onnxruntime("Conv", x, w, bias, group=group, atol=1e-4, **attributes)


@pytest.mark.parametrize(("inputs", "outputs", "group"), CHANNELS)
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_conv_transpose_with_any_window(rank, inputs, outputs, group):
    generator = np.random.default_rng(rank)
    for trial in range(8):
        size, kernel, attributes = random_geometry(generator, rank)
        attributes["output_padding"] = generator.integers(attributes["strides"]).tolist()
        x, w = normal(1 + trial % 2, inputs, *size), normal(inputs, outputs // group, *kernel)
        assert_matches_onnxruntime("ConvTranspose", x, w, normal(outputs), group=group, atol=1e-4, **attributes)


@pytest.mark.parametrize("name", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("auto_pad", ["VALID", "SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize("strides", [(1, 1), (2, 3)])
def test_automatic_padding(name, auto_pad, strides):
    assert_matches_onnxruntime(name, normal(2, 3, 7, 8), normal(3, 3, 3, 4), auto_pad=auto_pad, strides=strides)


@pytest.mark.parametrize("output_shape", [(9, 11), (8, 10), (7, 8)])
def test_conv_transpose_to_a_given_shape(output_shape):
    x, w = normal(1, 2, 4, 5), normal(2, 3, 3, 3)
    assert_matches_onnxruntime("ConvTranspose", x, w, strides=(2, 2), output_shape=output_shape)


@pytest.mark.parametrize("kernel", [(2, 2), (3, 1)])
def test_conv_transpose_with_windows_that_tile(kernel):
    assert_matches_onnxruntime("ConvTranspose", normal(2, 4, 5, 6), normal(4, 3, *kernel), normal(3), strides=kernel)


@pytest.mark.parametrize(
    ("shape", "filters", "kernel", "group"),
    [
        ((2, 16, 70, 90), 8, (3, 3), 1),
        ((2, 40, 50, 61), 40, (3, 3), 40),
        ((1, 3, 150, 333), 3, (5, 5), 3),
        ((1, 24, 30, 41), 24, (7, 7), 24),
        ((9, 200, 7, 7), 200, (3, 3), 200),
        ((3, 50, 1, 80), 50, (1, 7), 50),
        ((3, 16, 2, 96), 16, (5, 5), 16),
        ((7, 30, 1, 1), 12, (1, 1), 1),
        ((5, 30, 4, 5), 12, (1, 1), 1),
    ],
)
@pytest.mark.parametrize("strides", [(1, 1), (2, 1), (2, 2)])
def test_sizes_that_are_computed_in_pieces(shape, filters, kernel, group, strides):
    x, w, pads = normal(*shape), normal(filters, shape[1] // group, *kernel), [each // 2 for each in kernel] * 2
    assert_matches_onnxruntime("Conv", x, w, normal(filters), group=group, pads=pads, strides=strides, atol=1e-4)


@pytest.mark.parametrize("group", [1, 4])
def test_a_transposed_view_as_input(group):
    x, w = normal(2, 9, 8, 4).transpose(0, 3, 1, 2), normal(4, 4 // group, 3, 3)
    assert_same(run_op("Conv", x, w, group=group), run_onnxruntime("Conv", x.copy(), w, group=group)[0])


@pytest.mark.parametrize("group", [1, 4])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_bad_pixel_spoils_only_the_windows_that_hold_it(group, value):
    x = normal(2, 4, 12, 40)
    x[0, 1, 5, 39] = value
    assert_matches_onnxruntime("Conv", x, normal(4, 4 // group, 3, 3), group=group, pads=(1, 1, 1, 1))


def test_float16_is_summed_in_float32():
    x, w = np.ones((1, 4096, 1, 1), np.float16), np.ones((1, 4096, 1, 1), np.float16)
    assert_same(run_op("Conv", x, w), np.full((1, 1, 1, 1), 4096, np.float16))


@pytest.mark.parametrize(
    ("x", "w", "message"),
    [
        ((1, 4, 8, 8), (2, 3, 3, 3), "does not fit weights"),
        ((1, 3, 8), (2, 3, 3, 3), "does not fit weights"),
        ((1, 3, 2, 8), (2, 3, 3, 3), "too small"),
    ],
)
def test_shapes_that_do_not_fit(x, w, message):
    with pytest.raises(ValueError, match=message):
        run_op("Conv", normal(*x), normal(*w))
