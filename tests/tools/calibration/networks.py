"""Small float models to calibrate, and ways to read what was made of them."""

import numpy as np
import onnx
from onnx import numpy_helper

from tests.cases.table import Case
from tests.kernels_cuda.conv.convolution_cases import norm


def small_resnet(g):
    def layer(x, channels, filters, size):
        return norm(g, g.Conv(x, g.weight(filters, channels, size, size), pads=[size // 2] * 4), filters)

    x = g.MaxPool(g.Relu(layer(g.input("n", 3, "h", "w"), 3, 16, 3)), kernel_shape=[2, 2], strides=[2, 2])
    x = g.Relu(g.Add(layer(g.Relu(layer(x, 16, 32, 3)), 32, 16, 1), x))
    return g.Gemm(g.Flatten(g.GlobalAveragePool(x)), g.weight(10, 16), g.normal(10), transB=1)


def linear(g):
    """Its weights, which are named c0, are the same wherever it is built."""
    return g.MatMul(
        g.input("n", 16), (np.arange(64, dtype=np.float32).reshape(16, 4) % 7 - 3) * np.float32([1, 2, 4, 8])
    )


def saved(build, folder):
    folder.mkdir(exist_ok=True)
    return Case("subject", build, ()).save(folder)


def images(builder, count=6, first_seed=0):
    for seed in range(first_seed, first_seed + count):
        yield builder.feeds({"n": 1 + seed % 2, "h": 8 + seed % 5, "w": 12 - seed % 3}, seed)


def quantizers(path):
    """The scale and zero point of each QuantizeLinear in a file."""
    graph = onnx.load(path).graph
    arrays = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
    return [[arrays[name] for name in node.input[1:]] for node in graph.node if node.op_type == "QuantizeLinear"]
