"""Small models, as bytes."""

import numpy as np
import onnx
import onnxruntime

import gpurt.onnxruntime


def parsed(text, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


def heads():
    """Its outputs need different nodes, and `bias` may be overridden."""
    model = parsed(
        """heads (float[n, 8] x, int64[?] rows, float gain, float[8] bias)
                 => (float[n, width] y, float[picked, 8] z, float[n, 8] scaled) {
            product = MatMul(x, weight)
            y = Add(product, bias)
            z = Gather(y, rows)
            scaled = Mul(x, gain)
        }""",
        weight=np.random.default_rng(0).standard_normal((8, 8), np.float32),
        bias=np.arange(8, dtype=np.float32),
    )
    model.producer_name, model.doc_string, model.model_version = "a test", "Three heads.", 7
    onnx.helper.set_model_props(model, {"names": "{0: '猫'}"})
    return model.SerializeToString()


def feed(**changes):
    x = np.random.default_rng(1).standard_normal((3, 8), np.float32)
    return {"x": x, "rows": np.array([2, 0]), "gain": np.array(2, np.float32)} | changes


def providers_for(device):
    return ["CPUExecutionProvider" if device == "cpu" else "CUDAExecutionProvider"]


def both(model, device="cpu", prepare=lambda library, options: None):
    """gpurt's session, and ONNX Runtime's."""
    sessions = []
    for library, where in ((gpurt.onnxruntime, device), (onnxruntime, "cpu")):
        prepare(library, options := library.SessionOptions())
        options.log_severity_level = 4
        sessions.append(library.InferenceSession(model, options, providers_for(where)))
    return sessions


def assert_same(found, expected):
    assert type(found) is list
    for ours, theirs in zip(found, expected, strict=True):
        assert type(ours) is type(theirs)
        if isinstance(theirs, list):
            assert_same(ours, theirs)
        elif theirs is not None and theirs.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5, strict=True)
        else:
            np.testing.assert_array_equal(ours, theirs, strict=True)
