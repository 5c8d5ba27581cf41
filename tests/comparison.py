"""ONNX Runtime as the source of expected values, and how closely each precision must match them."""

import re
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime

from gpurt.backends.onnx_runtime_quantized import make_products_exact

# Of the largest expected magnitude.
TOLERANCES = {"fp32": 1e-4, "tf32": 5e-3, "fp16": 1e-2, "bf16": 6e-2}


def reference_session(model):
    """`model` is a path, or a file's bytes."""
    options = onnxruntime.SessionOptions()
    # Its rewrites are not under test, and those of quantised graphs change results.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(with_exact_products(model), options, providers=["CPUExecutionProvider"])


def with_exact_products(model):
    """Or the expected values would depend on the CPU. The rewrite is itself held to ONNX's reference evaluator."""
    content = model if isinstance(model, bytes) else Path(model).read_bytes()
    if not re.search(rb"(MatMul|Conv)Integer|QLinear|QGemm|QAttention|DynamicQuantize", content):
        return model
    graph = ir.from_proto(onnx.load_from_string(content) if model is content else onnx.load(model, "protobuf"))
    make_products_exact(graph, onnxruntime)
    return ir.to_proto(graph).SerializeToString()


def assert_matches(actual, expected, precision="fp32", label=""):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), label
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected, err_msg=label)
        return
    tolerance = max(TOLERANCES[precision], TOLERANCES["fp16"] if expected.dtype == np.float16 else 0)
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    # Masks are left out of the scale, or they would let anything pass.
    scale = np.abs(expected[np.abs(expected) < 1e30]).max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=tolerance * scale, err_msg=label)


def assert_all_match(outputs, expected, precision="fp32", label=""):
    for (name, actual), wanted in zip(outputs.items(), expected, strict=True):
        assert_matches(actual, wanted, precision, f"{label} {name}")


def cosine(a, b):
    a, b = (np.asarray(each, np.float64).ravel() for each in (a, b))
    return a @ b / (np.linalg.norm(a) * np.linalg.norm(b))
