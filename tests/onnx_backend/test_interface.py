"""The interface itself, and the ops that it leaves to onnx.reference."""

import numpy as np
import pytest

import gpurt
from gpurt import numpy_ops, onnx_backend
from tests.cases.builder import Builder
from tests.passes.running import assert_agrees, optimized


def test_inputs_in_order_or_by_name():
    g = Builder()
    x, y = g.input(2), g.input(2)
    prepared = onnx_backend.prepare(g.model([g.Sub(x, y), g.Mul(x, y)]))
    a, b = np.array([[5, 7], [1, 2]], np.float32)
    for inputs in ([a, b], {y: b, x: a}):
        np.testing.assert_array_equal(prepared.run(inputs), [[4, 5], [5, 14]])


def test_devices(cuda):
    assert [onnx_backend.supports_device(name) for name in ("CPU", "CUDA", "TPU")] == [True, True, False]


def test_a_rare_op_between_kernels(cuda):
    g = Builder()
    model = g.model(
        g.Neg(
            g.NegativeLogLikelihoodLoss(
                g.Neg(g.input("n", 2)),
                g.input("n", dtype=np.int64, fill=lambda _, shape, __: np.ones(shape)),
                reduction="none",
            )
        )
    )
    assert_agrees(model, g.feeds({"n": 3}), g.feeds({"n": 7}), device=cuda)
    assert [node.op_type for node in optimized(model) if numpy_ops.reference_reason(node)] == [
        "NegativeLogLikelihoodLoss"
    ]


def test_bad_data_for_a_rare_op():
    g = Builder()
    model = g.model(g.NegativeLogLikelihoodLoss(g.input(1, 2), g.input(1, dtype=np.int64)))
    with pytest.raises(gpurt.Error, match=r"onnx\.reference says"):
        onnx_backend.run_model(model, [np.zeros((1, 2), np.float32), np.array([5])])
