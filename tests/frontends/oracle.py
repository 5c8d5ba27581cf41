"""Run a model in ONNX Runtime, and compare results."""

import numpy as np
import onnx_ir as ir

from gpurt.frontends import Imported
from gpurt.graph.shapes.declared import DeclaredSizes
from tests.comparison import reference_session


def session(model):
    """`model` is a path, or what a frontend read."""
    return reference_session(_serialize(model) if isinstance(model, Imported) else model)


def _serialize(imported):
    proto = ir.to_proto(imported.model)
    if imported.sizes is DeclaredSizes.ADVICE:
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
