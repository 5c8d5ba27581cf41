"""Element types, and arithmetic in float32 for the 16-bit ones."""

import functools
from typing import Any, cast

import numpy as np

from .registry import Function

# In the order of ONNX's `TensorProto.DataType`, from 1. NumPy knows those from bfloat16 on once ml_dtypes is imported.
_ONNX_TYPES = """
    float32 uint8 int8 uint16 int16 int32 int64 object bool float16 float64 uint32 uint64 complex64 complex128
    bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz uint4 int4 float4_e2m1fn float8_e8m0fnu
    uint2 int2 float6_e2m3fn float6_e3m2fn
"""
TYPE_NAMES = dict(enumerate(_ONNX_TYPES.split(), 1))
_HALF_TYPES = ("float16", "bfloat16")  # Matched by `dtype.type.__name__`, because `dtype.name` is slow.


def numpy_dtype(code: int) -> np.dtype:
    if code not in TYPE_NAMES:
        raise ValueError(f"{code} is not an ONNX element type")
    return np.dtype(TYPE_NAMES[code])


def is_integer(dtype: np.dtype) -> bool:
    # The 2-bit and 4-bit integers of ml_dtypes are of NumPy's kind "void".
    return dtype.kind in "iu" or (dtype.kind == "V" and "int" in dtype.name)


def widen(value: Any) -> Any:
    """A float16 or bfloat16 array as float32; anything else unchanged."""
    return value.astype(np.float32) if hasattr(value, "dtype") and value.dtype.type.__name__ in _HALF_TYPES else value


def widened(function: Function) -> Function:
    """Run an op on float32 in place of 16-bit floats, and round its results once, to the first input's type.

    NumPy has no BLAS for 16-bit floats, and would round after every step of a sum or a formula.
    """

    @functools.wraps(function)
    def run(*inputs: Any, **attributes: Any) -> Any:
        dtype = inputs[0].dtype
        if dtype.type.__name__ not in _HALF_TYPES:
            return function(*inputs, **attributes)

        def narrow(result: np.ndarray) -> np.ndarray:
            return result.astype(dtype) if result.dtype.kind == "f" else result

        results = function(*map(widen, inputs), **attributes)
        return tuple(map(narrow, results)) if isinstance(results, tuple) else narrow(results)

    return cast(Function, run)
