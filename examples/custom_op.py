"""Supplies an op that a model has and gpurt lacks: the range of each window along the last axis."""

import tempfile
from pathlib import Path

import numpy as np
import onnx

import gpurt

KERNEL = """
const i64 width = out_shape[1];
const float* first = x + i / width * x_shape[1] + i % width;
float low = first[0], high = first[0];
for (int k = 1; k < window; ++k) {
    low = fminf(low, first[k]);
    high = fmaxf(high, first[k]);
}
out[i] = high - low;
"""
MODEL = """
<ir_version: 10, opset_import: ["" : 23, "com.example" : 1]>
contrast (float[rows, width] x) => (float[rows, windows] y) {
    energy = Mul(x, x)
    y = com.example.WindowRange <window = 3> (energy)
}
"""


@gpurt.custom_op("com.example::WindowRange", shape=lambda x, window: (x.shape[0], x.shape[1] - window + 1), cuda=KERNEL)
def window_range(x, *, window):
    return np.ptp(np.lib.stride_tricks.sliding_window_view(x, window, axis=1), axis=-1)


def save_model(folder):
    onnx.save(onnx.parser.parse_model(MODEL), path := Path(folder, "contrast.onnx"))
    return path


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        model = gpurt.load(save_model(folder))
    print(model(np.float32([[1, 2, 3, 2, 0]])), model.explain(), sep="\n")
