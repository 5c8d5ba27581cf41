"""Small models, and ONNX Runtime's answers for them."""

import numpy as np
import onnx
import onnx.parser

import gpurt
from gpurt.tools.serving.runner import Recipe, Runner
from tests.comparison import reference_session

# Ids above 7 are out of range. Both outputs are the same under padding of both inputs with 0.
ENCODER = """(int64[n, t] ids, float[n, t] mask) => (float[n, t] tokens, float[n] total)
    <float[8] table = {3, 1, 4, 15, 9, 2, 6, 5}, int64[1] one = {1}> {
    looked_up = Gather(table, ids)
    tokens = Mul(looked_up, mask)
    total = ReduceSum<keepdims = 0>(tokens, one)
}"""


def save(folder, text, name="model.onnx", **options):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 23]> graph {text}')
    onnx.save(model, folder / name, **options)
    return folder / name


def reference(path):
    session = reference_session(path)
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(None, inputs), strict=True))


def runner_for(path, **padding):
    recipe = Recipe.of(path, {"device": "cpu"}, **padding)
    return Runner(gpurt.load(path, device="cpu"), recipe), recipe


def encoder_inputs(seed, length, rows=1):
    generator = np.random.default_rng(seed)
    return {"ids": generator.integers(0, 8, (rows, length)), "mask": generator.random((rows, length), np.float32)}


def assert_same(found, expected):
    assert list(found) == list(expected)
    for name, array in expected.items():
        np.testing.assert_allclose(found[name], array, rtol=1e-4, atol=1e-5, strict=True)
