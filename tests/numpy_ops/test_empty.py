"""A batch of none gives what ONNX Runtime gives for a batch of two, cut to none."""

import numpy as np
import pytest

from tests.numpy_ops.evaluation import assert_same, float32, int64, normal, run_onnxruntime, run_op

IMAGES, ROWS, CHANNEL = normal(2, 4, 6, 6), normal(2, 5, 4), np.abs(normal(4))
CASES = [
    ("Conv", [IMAGES, normal(3, 4, 3, 3), normal(3)], {}),
    ("Conv", [IMAGES, normal(4, 1, 3, 3)], {"group": 4}),
    ("Conv", [IMAGES, normal(3, 4, 1, 1)], {}),
    ("ConvTranspose", [IMAGES, normal(4, 3, 2, 2), normal(3)], {"strides": (2, 2)}),
    ("ConvTranspose", [IMAGES, normal(4, 3, 3, 3)], {}),
    ("MaxPool", [IMAGES], {"kernel_shape": (3, 3), "pads": (1, 1, 1, 1)}),
    ("AveragePool", [IMAGES], {"kernel_shape": (2, 2)}),
    ("GlobalAveragePool", [IMAGES], {}),
    ("GlobalMaxPool", [IMAGES], {}),
    ("BatchNormalization", [IMAGES, *[CHANNEL] * 4], {}),
    ("InstanceNormalization", [IMAGES, CHANNEL, CHANNEL], {}),
    ("LayerNormalization", [ROWS, CHANNEL, CHANNEL], {}),
    ("RMSNormalization", [ROWS, CHANNEL], {}),
    ("Resize", [IMAGES, None, float32(1, 1, 2, 2)], {}),
    ("Resize", [IMAGES, None, float32(1, 1, 2, 2)], {"mode": "linear"}),
    ("Pad", [IMAGES, int64(0, 0, 1, 2, 0, 0, 1, 0)], {"mode": "reflect"}),
    ("DepthToSpace", [IMAGES], {"blocksize": 2}),
    ("MatMul", [ROWS, normal(4, 3)], {}),
    ("Gemm", [normal(2, 4), normal(3, 4), normal(3)], {"transB": 1}),
    ("Softmax", [ROWS], {}),
    ("LogSoftmax", [ROWS], {"axis": 1}),
    ("Gelu", [ROWS], {}),
    ("Erf", [ROWS], {}),
    ("HardSwish", [ROWS], {}),
    ("ReduceMax", [ROWS, int64(1)], {}),
    ("ReduceMean", [ROWS, int64(-1)], {"keepdims": 0}),
    ("ArgMax", [ROWS], {"axis": 2}),
    ("CumSum", [ROWS, np.array(1)], {"exclusive": 1}),
    ("Gather", [ROWS, int64(3, -1)], {"axis": 1}),
    ("Flatten", [IMAGES], {}),
]


@pytest.mark.parametrize(("name", "inputs", "attributes"), CASES, ids=[case[0] for case in CASES])
def test_an_empty_batch(name, inputs, attributes):
    (full,) = run_onnxruntime(name, *inputs, **attributes)
    assert_same(run_op(name, inputs[0][:0], *inputs[1:], **attributes), full[:0])


def test_attention_over_an_empty_batch():
    (full,) = run_onnxruntime("Attention", IMAGES, IMAGES, IMAGES)
    assert_same(run_op("Attention", *[IMAGES[:0]] * 3), full[:0])


@pytest.mark.parametrize(("name", "gates"), [("LSTM", 4), ("GRU", 3), ("RNN", 1)])
def test_recurrence_over_an_empty_batch_or_no_steps(name, gates):
    weights = normal(1, gates * 3, 4), normal(1, gates * 3, 3)
    (full,) = run_onnxruntime(name, ROWS, *weights, hidden_size=3)
    assert_same(run_op(name, ROWS[:, :0], *weights, hidden_size=3), full[:, :, :0])
    assert_same(run_op(name, ROWS[:0], *weights, hidden_size=3), full[:0])


def test_a_product_over_no_terms_is_zero():
    assert_same(run_op("MatMul", normal(2, 3, 0), normal(0, 4)), np.zeros((2, 3, 4), np.float32))
