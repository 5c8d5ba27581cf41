"""The model that is tuned when the user names none: layers of a convolutional network, then of a transformer."""

import math
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

_TEXT = """
<ir_version: 11, opset_import: ["": 23]>
typical (float[n, 32, 56, 56] x) => (float[] y) {
    a = Conv(x, widen) b = Relu(a) c = Conv<group = 128, pads = [1, 1, 1, 1]>(b, filter) d = Relu(c)
    e = Conv(d, narrow) f = Conv<pads = [1, 1, 1, 1]>(e, early) g = Relu(f)
    h = Conv<pads = [1, 1, 1, 1], strides = [4, 4]>(g, middle) i = Conv<strides = [4, 4]>(e, skip) j = Add(h, i)
    k = Conv<pads = [1, 1, 1, 1]>(j, late) l = Relu(k) m = Conv(l, embed)
    tokens = Transpose<perm = [0, 2, 3, 1]>(m) p = MatMul(tokens, up) q = Gelu(p) r = MatMul(q, down) s = Add(r, tokens)
    y = MatMul(s, head)
}"""
_WEIGHTS = {
    "widen": (128, 32, 1, 1),
    "filter": (128, 1, 3, 3),
    "narrow": (64, 128, 1, 1),
    "early": (64, 64, 3, 3),
    "middle": (256, 64, 3, 3),
    "skip": (256, 64, 1, 1),
    "late": (256, 256, 3, 3),
    "embed": (768, 256, 1, 1),
    "up": (768, 3072),
    "down": (3072, 768),
    "head": (768, 768),
}


def save_typical_model(path: Path) -> Path:
    model, random = onnx.parser.parse_model(_TEXT), np.random.default_rng(0)
    for name, shape in _WEIGHTS.items():
        terms = shape[0] if len(shape) == 2 else math.prod(shape[1:])
        weight = random.standard_normal(shape, np.float32) / np.float32(terms**0.5)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    onnx.save(model, path)
    return path
