"""Element types, and arithmetic in float32 for the 16-bit ones."""

import functools
from typing import Any, cast

import ml_dtypes
import numpy as np
import onnx_ir as ir

from gpurt.numpy_ops.registry import Function

_HALF_TYPES = frozenset({np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16)})


def numpy_dtype(code: int) -> np.dtype:
    """The NumPy type for an ONNX `TensorProto.DataType` number."""
    try:
        return ir.DataType(code).numpy()
    except (TypeError, ValueError):
        raise ValueError(f"{code} is not an ONNX element type") from None


def is_integer(dtype: np.dtype) -> bool:
    # The 2-bit and 4-bit integers of ml_dtypes are of NumPy's kind "void".
    return dtype.kind in "iu" or (dtype.kind == "V" and "int" in dtype.name)


def widen(value: Any) -> Any:
    """A float16 or bfloat16 array as float32; anything else unchanged."""
    return value.astype(np.float32) if getattr(value, "dtype", None) in _HALF_TYPES else value


def widened(function: Function) -> Function:
    """Run an op on float32 in place of 16-bit floats, and round its results once, to the first input's type.

    NumPy has no BLAS for 16-bit floats, and would round after every step of a sum or a formula.
    """

    @functools.wraps(function)
    def run(*inputs: Any, **attributes: Any) -> Any:
        dtype = inputs[0].dtype
        if dtype not in _HALF_TYPES:
            return function(*inputs, **attributes)

        def narrow(result: np.ndarray) -> np.ndarray:
            return result.astype(dtype) if result.dtype.kind == "f" else result

        results = function(*map(widen, inputs), **attributes)
        return tuple(map(narrow, results)) if isinstance(results, tuple) else narrow(results)

    return cast(Function, run)
