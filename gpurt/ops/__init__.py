"""Ops on arrays: CuPy in runs gpurt's kernels and gives CuPy, and NumPy in gives NumPy.

They also work inside `gpurt.compile`. Names and arguments follow NumPy and `torch.nn.functional`.
"""

from gpurt.ops.activations import (
    elu,
    gelu,
    hardsigmoid,
    hardswish,
    leaky_relu,
    log_softmax,
    mish,
    relu,
    relu6,
    sigmoid,
    silu,
    softmax,
    softplus,
    tanh,
)
from gpurt.ops.images import adaptive_avg_pool2d, avg_pool2d, conv2d, conv_transpose2d, interpolate, max_pool2d
from gpurt.ops.layers import attention, batch_norm, embedding, layer_norm, linear, matmul
from gpurt.ops.recurrent import gru, lstm
from gpurt.ops.selection import arange, argmax, argmin, max, mean, min, nms, sum, topk

__all__ = [
    "adaptive_avg_pool2d",
    "arange",
    "argmax",
    "argmin",
    "attention",
    "avg_pool2d",
    "batch_norm",
    "conv2d",
    "conv_transpose2d",
    "elu",
    "embedding",
    "gelu",
    "gru",
    "hardsigmoid",
    "hardswish",
    "interpolate",
    "layer_norm",
    "leaky_relu",
    "linear",
    "log_softmax",
    "lstm",
    "matmul",
    "max",
    "max_pool2d",
    "mean",
    "min",
    "mish",
    "nms",
    "relu",
    "relu6",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "sum",
    "tanh",
    "topk",
]
