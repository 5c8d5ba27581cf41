"""Run a model in ONNX Runtime, and compare results."""

import numpy as np
import onnx_ir as ir
import onnxruntime


def session(model):
    """`model` is a path, or an onnx_ir model."""
    options = onnxruntime.SessionOptions()
    # Its rewrites are not under test, and those of quantised graphs change results.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    source = _serialize(model) if isinstance(model, ir.Model) else model
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def _serialize(model):
    proto = ir.to_proto(model)
    if proto.producer_name == "paddle":
        # Paddle does not hold a model to its declared sizes, and ONNX Runtime would.
        for value in (*proto.graph.input, *proto.graph.output):
            for dimension in value.type.tensor_type.shape.dim:
                dimension.Clear()
    return proto.SerializeToString()


def assert_close(actual, expected, label=""):
    """Floats agree to 1e-4 of the largest expected magnitude, and all else exactly."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), label
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected, err_msg=label)
        return
    ordinary = np.abs(expected[np.abs(expected) < 1e30])
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4 * ordinary.max(initial=0), err_msg=label)
