"""Small ONNX files for the tests to read, damage and move about."""

import numpy as np
import onnx
import onnx.parser

from gpurt.frontends import read_model
from tests.frontends.oracle import session

WEIGHT = np.arange(12, dtype=np.float32).reshape(3, 4)
BIAS = np.float32([1, -2, 3, -4])


def parse(text, opset=17, other_opsets=""):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}{other_opsets}]>\n{text}')


def save(model, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path, format="protobuf", **options)
    return path


def linear():
    model = parse("linear (float[N, 3] x) => (float[N, 4] y) { product = MatMul(x, weight) y = Add(product, bias) }")
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, (WEIGHT, BIAS), ("weight", "bias")))
    return model


def save_external(model, path, **options):
    options = {"location": "weights.bin", "size_threshold": 0} | options
    return save(model, path, save_as_external_data=True, **options)


def assert_is_linear(source):
    x = np.float32([[1, 2, 3], [-1, 0, 2]])
    (y,) = session(read_model(source)).run(None, {"x": x})
    np.testing.assert_array_equal(y, x @ WEIGHT + BIAS)
