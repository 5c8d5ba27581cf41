"""GEMM, Einstein sums and determinants."""

from typing import Literal

import numpy as np

from ..dtypes import widen, widened
from ..registry import op
from .matmul import matmul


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
def einsum(first: np.ndarray, *others: np.ndarray, equation: str, output_dtype: Literal[0, 1] = 0) -> np.ndarray:
    """`output_dtype` is as for MatMul."""
    # Only the optimised form uses BLAS.
    result = np.einsum(equation.replace(" ", ""), *map(widen, (first, *others)), optimize=bool(others))
    return result if output_dtype else result.astype(first.dtype, copy=False)


@op("Det")
@widened
def determinant(x: np.ndarray) -> np.ndarray:
    return np.linalg.det(x)
