"""Matrix products."""

import math

import numpy as np

from gpurt.numpy_ops.dtypes import widened
from gpurt.numpy_ops.registry import op


def _for_blas(x: np.ndarray) -> np.ndarray:
    """NumPy before 2.3 leaves BLAS for a slow loop when a matrix has gaps, repeats or reversals on both axes."""
    strides = x.strides[-2:]
    return x if x.itemsize in strides and min(strides) > 0 else np.ascontiguousarray(x)


@op("MatMul")
@widened
def matmul(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ValueError(f"cannot multiply matrices of shapes {a.shape} and {b.shape}")
    if a.ndim > 2 and b.ndim == 2:
        # One tall product packs the weights once; NumPy would call BLAS for each item of the batch.
        rows = a.reshape(math.prod(a.shape[:-1]), a.shape[-1])
        return (_for_blas(rows) @ _for_blas(b)).reshape(*a.shape[:-1], b.shape[1])
    return _for_blas(a) @ _for_blas(b)


@op("Gemm")
@widened
def gemm(
    a: np.ndarray,
    b: np.ndarray,
    c: np.ndarray | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> np.ndarray:
    if b.ndim != 2:
        raise ValueError(f"expected a matrix as the second input, but found shape {b.shape}")
    result = matmul(a.mT if transA and a.ndim > 1 else a, b.T if transB else b)
    if alpha != 1:
        result = result * alpha
    if c is not None and beta != 0:
        result = result + np.broadcast_to(c if beta == 1 else c * beta, result.shape)
    return result.astype(a.dtype, copy=False)


@op("Einsum")
@widened
def einsum(first: np.ndarray, *others: np.ndarray, equation: str) -> np.ndarray:
    # Only the optimised form uses BLAS.
    result = np.einsum(equation.replace(" ", ""), first, *others, optimize=bool(others))
    return result.astype(first.dtype, copy=False)


@op("Det")
@widened
def determinant(x: np.ndarray) -> np.ndarray:
    return np.linalg.det(x)
