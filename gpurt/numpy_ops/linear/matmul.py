"""MatMul, which the other ops with a matrix multiplication call."""

import math
from typing import Literal

import numpy as np

from ..dtypes import widen, widened
from ..registry import op


def _for_blas(x: np.ndarray) -> np.ndarray:
    """NumPy before 2.3 leaves BLAS for a slow loop when a matrix has gaps, repeats or reversals on both axes."""
    strides = x.strides[-2:]
    return x if x.itemsize in strides and min(strides) > 0 else np.ascontiguousarray(x)


@op("MatMul")
def matmul_into(a: np.ndarray, b: np.ndarray, *, output_dtype: Literal[0, 1] = 0) -> np.ndarray:
    """`output_dtype` is gpurt's own attribute. It leaves the float32 sums of 16-bit operands as they are."""
    return matmul(widen(a), widen(b)) if output_dtype else matmul(a, b)


@widened
def matmul(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ValueError(f"cannot multiply matrices of shapes {a.shape} and {b.shape}")
    if a.ndim > 2 and b.ndim == 2:
        # One tall GEMM packs the weights once; NumPy would call BLAS for each item of the batch.
        rows = a.reshape(math.prod(a.shape[:-1]), a.shape[-1])
        return (_for_blas(rows) @ _for_blas(b)).reshape(*a.shape[:-1], b.shape[1])
    return _for_blas(a) @ _for_blas(b)
