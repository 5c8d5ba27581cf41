"""A small whole model of each kind that users run."""

import numpy as np

from tests.cases.table import case
from tests.kernels_cuda.attention.attention_cases import mask_as_bias, padding_mask, self_attention
from tests.kernels_cuda.conv.convolution_cases import conv, norm, transposed

BOTH = ("fp32", "fp16")
SAME = {"pads": [1] * 4}


def _squeeze_and_excite(g, x, channels):
    gate = g.Relu(conv(g, g.GlobalAveragePool(x), channels, 6, (1, 1)))
    return g.Mul(x, g.HardSigmoid(conv(g, gate, 6, channels, (1, 1))))


def spelled_out_layer_norm(g, x, width):
    centred = g.Sub(x, g.ReduceMean(x, [-1]))
    spread = g.Sqrt(g.Add(g.ReduceMean(g.Pow(centred, 2.0), [-1]), 1e-5))
    return g.Add(g.Mul(g.Div(centred, spread), 1 + g.normal(width, scale=0.1)), g.normal(width))


@case({"n": 2, "h": 20, "w": 27}, {"n": 1, "h": 9, "w": 9}, {"n": 0, "h": 9, "w": 9}, precisions=BOTH)
def classifier(g):
    x = g.Relu(norm(g, conv(g, g.input("n", 3, "h", "w"), 3, 16, (3, 3), strides=[2, 2], **SAME), 16))
    x = g.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], **SAME)
    y = g.Clip(conv(g, g.Clip(conv(g, x, 16, 22, (1, 1)), 0.0, 6.0), 22, 22, (3, 3), group=22, **SAME), 0.0, 6.0)
    x = g.Add(x, conv(g, _squeeze_and_excite(g, y, 22), 22, 16, (1, 1)))
    return g.Softmax(g.Gemm(g.Flatten(g.GlobalAveragePool(x)), g.weight(10, 16), g.normal(10), transB=1))


@case({"n": 1, "h": 16, "w": 24}, {"n": 2, "h": 8, "w": 12}, precisions=BOTH)
def detector(g):
    fine = g.HardSwish(conv(g, g.input("n", 3, "h", "w"), 3, 10, (3, 3), strides=[2, 2], **SAME))
    coarse = g.Relu(conv(g, fine, 10, 10, (3, 3), strides=[2, 2], **SAME))
    enlarged = g.Resize(coarse, None, [1.0, 1.0, 2.0, 2.0], mode="nearest")
    merged = conv(g, g.Concat(g.Add(fine, enlarged), enlarged, axis=1), 20, 6, (3, 3), **SAME)
    return g.Sigmoid(transposed(g, g.Relu(merged), 6, 1, (2, 2), strides=[2, 2]))


@case({"n": 2, "w": 22}, {"n": 1, "w": 5}, precisions=BOTH)
def recognizer(g):
    x = g.Relu(conv(g, g.input("n", 1, 8, "w"), 1, 16, (3, 3), strides=[2, 1], **SAME))
    steps = g.Transpose(g.Squeeze(g.AveragePool(x, kernel_shape=[4, 2], strides=[4, 2]), [2]), perm=[2, 0, 1])
    weights = g.weight(2, 48, 16, fan_in=16), g.weight(2, 48, 12, fan_in=12), g.normal(2, 96, scale=0.1)
    states = g.LSTM(steps, *weights, hidden_size=12, direction="bidirectional")
    features = g.Reshape(g.Transpose(states, perm=[2, 0, 1, 3]), [0, 0, 24])
    return g.Softmax(g.Add(g.MatMul(features, g.weight(24, 37, fan_in=3)), g.normal(37)))


@case({"n": 3, "s": 11}, {"n": 1, "s": 40}, precisions=(*BOTH, "bf16"))
def text_encoder(g):
    ids = g.input("n", "s", dtype=np.int64, fill=lambda random, shape, _: random.integers(0, 50, shape))
    bias = mask_as_bias(g, g.input("n", "s", dtype=np.int64, fill=padding_mask))
    positions = g.Slice(g.normal(64, 32), [0], g.Shape(ids, start=1), [0])
    x = spelled_out_layer_norm(g, g.Add(g.Gather(g.normal(50, 32), ids), positions), 32)
    x = spelled_out_layer_norm(g, g.Add(x, g.MatMul(self_attention(g, x, bias, 2, 16), g.weight(32, 32))), 32)
    hidden = g.Add(g.MatMul(x, g.weight(32, 64, fan_in=32)), g.normal(64))
    hidden = g.Mul(g.Mul(hidden, g.Add(g.Erf(g.Div(hidden, 2**0.5)), 1.0)), 0.5)
    return spelled_out_layer_norm(g, g.Add(x, g.MatMul(hidden, g.weight(64, 32, fan_in=64))), 32)


@case({"n": 3}, precisions=("fp16",))
def layer_norm_whose_squares_would_overflow(g):
    return spelled_out_layer_norm(g, g.MatMul(g.input("n", 32), g.weight(32, 32) * 400), 32)


@case({"n": 3}, precisions=("fp16",))
def root_mean_square_whose_squares_would_overflow(g):
    x = g.MatMul(g.input("n", 32), g.weight(32, 32) * 400)
    return g.Div(x, g.Sqrt(g.Add(g.ReduceMean(g.Mul(x, x), [-1]), 1e-12)))


@case({"n": 3}, precisions=("fp16",))
def constants_beyond_the_range_of_fp16(g):
    x = g.MatMul(g.input("n", 8), g.weight(8, 8))
    return g.MatMul(g.Mul(x, 1e6), g.weight(8, 8) * 1e-7)
