"""Casts to and from text, against ONNX Runtime."""

import numpy as np
import onnx_ir as ir
import pytest
from onnx import TensorProto

from gpurt.numpy_ops.dtypes import numpy_dtype
from tests.numpy_ops.evaluation import assert_matches_onnxruntime, float32, int64


@pytest.mark.parametrize("x", [float32(0.1, -3, 1e20, np.nan, np.inf, -np.inf), int64(-7, 2**62 + 1), np.array([True])])
def test_numbers_to_text(x):
    assert_matches_onnxruntime("Cast", x, to=TensorProto.STRING)


@pytest.mark.parametrize(
    ("texts", "to"),
    [(["0.1", "-3", "1e20", "NaN", "-INF"], TensorProto.FLOAT), (["-7", str(2**62 + 1)], TensorProto.INT64)],
)
def test_text_to_numbers(texts, to):
    assert_matches_onnxruntime("Cast", np.array(texts, object), to=to)


def test_every_onnx_type_has_the_numpy_type_that_onnx_gives_it():
    types = [each for each in ir.DataType if each is not ir.DataType.UNDEFINED]
    assert [numpy_dtype(each.value) for each in types] == [each.numpy() for each in types]
