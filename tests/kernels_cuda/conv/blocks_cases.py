"""Depthwise convolutions with the pointwise ones around them. test_separable.py shows what runs."""

from tests.cases.table import case
from tests.emulator import SMALL, TURING
from tests.kernels_cuda.conv.convolution_cases import conv, norm

FUSED = {"experiments": "fused_blocks", "precisions": ("fp16",), "gpu": SMALL}
MANY = {"n": 66, "h": 8, "w": 16}  # Enough for a real GPU.
ONE_PIXEL, EMPTY = {"n": 1, "h": 1, "w": 1}, {"n": 0, "h": 8, "w": 8}
AROUND_A_TILE = ({"n": 1, "h": 9, "w": 17}, {"n": 2, "h": 7, "w": 15}, {"n": 2, "h": 23, "w": 47})


def depthwise(g, x, channels, kernel=(3, 3), **attributes):
    if "auto_pad" not in attributes:
        attributes.setdefault("pads", [size // 2 for size in kernel] * 2)
    return conv(g, x, channels, channels, kernel, group=channels, **attributes)


def pointwise(g, x, channels, filters):
    return conv(g, x, channels, filters, (1, 1))


@case(MANY, *AROUND_A_TILE, ONE_PIXEL, EMPTY, launches=2, **FUSED)
def inverted_residual(g):
    x = g.input("n", 24, "h", "w")
    expanded = g.Clip(norm(g, pointwise(g, x, 24, 144), 144), 0.0, 6.0)
    return g.Add(x, pointwise(g, g.Clip(depthwise(g, expanded, 144), 0.0, 6.0), 144, 24))


@case(MANY | {"h": 16}, {"n": 2, "h": 15, "w": 33}, {"n": 1, "h": 6, "w": 79}, EMPTY, launches=2, **FUSED)
def odd_channels_and_uneven_strides(g):
    """The channels that pad a slice would divide 0 by 0."""
    expanded = g.Div(g.Gelu(pointwise(g, g.input("n", 5, "h", "w"), 5, 75)), abs(g.normal(75, 1, 1)) + 0.5)
    filtered = depthwise(g, expanded, 75, (5, 3), strides=[2, 1], auto_pad="SAME_UPPER")
    return pointwise(g, g.Div(g.Mul(filtered, g.Sigmoid(filtered)), abs(g.normal(1, 75, 1, 1)) + 0.5), 75, 13)


@case({"n": 66, "w": 64}, {"n": 2, "w": 127}, {"n": 2, "w": 125}, launches=2, **FUSED | {"precisions": ("bf16",)})
def line_of_text_with_nothing_to_expand(g):
    def activation(x):
        return g.Add(g.Mul(g.HardSwish(x), 1.25), -0.125)

    filtered = depthwise(g, g.input("n", 72, 3, "w"), 72, strides=[1, 2])
    return activation(pointwise(g, activation(filtered), 72, 40))


@case(MANY, **FUSED | {"gpu": TURING})
def on_turing(g):
    expanded = g.Relu(pointwise(g, g.input("n", 8, "h", "w"), 8, 64))
    return pointwise(g, g.Relu(depthwise(g, expanded, 64)), 64, 8)


@case(MANY | {"h": 24}, AROUND_A_TILE[2], **FUSED)
def into_a_concatenation(g):
    x = g.input("n", 16, "h", "w")
    block = pointwise(g, g.Relu(depthwise(g, x, 16)), 16, 24)
    return g.MaxPool(g.Concat(g.Relu(x), block, axis=1), kernel_shape=[2, 2])
