"""Linear quantisation, and GEMMs and convolutions of quantised integers."""

from typing import Any

import numpy as np

from ..arguments import attributes_of, on_axis, positive_axis
from ..dtypes import is_integer, numpy_dtype, widen
from ..elementwise.casting import convert
from ..image.convolution import conv
from ..registry import op
from .matmul import matmul


def _spread(parameter: np.ndarray, x: np.ndarray, axis: int, block_size: int = 0) -> np.ndarray:
    """A scale or zero point for the whole tensor, for each index of an axis or for each block, made to broadcast."""
    if parameter.size == 1:
        return parameter.reshape(())
    axis = positive_axis(axis, x.ndim)
    if block_size:
        return np.take(parameter, np.arange(x.shape[axis]) // block_size, axis)
    if parameter.shape != (x.shape[axis],):
        raise ValueError(f"a scale or zero point of shape {parameter.shape} does not fit axis {axis} of {x.shape}")
    return on_axis(parameter, axis, x.ndim)


def _round_to(values: np.ndarray, zero_point: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if dtype.kind in "iu":
        limits: Any = np.iinfo(dtype)
    else:
        import ml_dtypes  # Late, because an exported package has it only if its model has such types.

        limits = ml_dtypes.iinfo(dtype)
    shifted = np.rint(values) + zero_point.astype(np.float32)
    return np.clip(shifted, limits.min, limits.max).astype(np.int32).astype(dtype)


@op("QuantizeLinear")
def quantize_linear(
    x: np.ndarray,
    scale: np.ndarray,
    zero_point: np.ndarray | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> np.ndarray:
    if zero_point is None:
        zero_point = np.zeros((), numpy_dtype(output_dtype) if output_dtype else np.uint8)
    working = numpy_dtype(precision) if precision else scale.dtype
    if is_integer(working) or working.itemsize < 2:
        working = np.dtype(np.float32)
    quotient = widen(convert(x, working) / convert(_spread(scale, x, axis, block_size), working))
    offset = _spread(zero_point, x, axis, block_size)
    if is_integer(zero_point.dtype):
        return _round_to(quotient, offset, zero_point.dtype)
    # Adding a zero would turn -0 into +0.
    offset = offset.astype(np.float32)
    return convert(quotient + offset if offset.any() else quotient, zero_point.dtype, saturate=saturate)


@op("DequantizeLinear")
def dequantize_linear(
    x: np.ndarray,
    scale: np.ndarray,
    zero_point: np.ndarray | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> np.ndarray:
    values = x.astype(np.float32)
    if zero_point is not None:
        values -= _spread(zero_point, x, axis, block_size).astype(np.float32)
    values *= _spread(scale, x, axis, block_size).astype(np.float32)
    return values.astype(numpy_dtype(output_dtype) if output_dtype else scale.dtype, copy=False)


@op("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    x = widen(x)
    low, high = x.min(initial=0), x.max(initial=0)
    scale = np.asarray((high - low) / 255 if high > low else 1, np.float32)
    zero_point = np.asarray(np.rint(np.clip(-low / scale, 0, 255)), np.uint8)
    return _round_to(x / scale, zero_point, zero_point.dtype), scale, zero_point


def _centered(x: np.ndarray, zero_point: np.ndarray | None, axis: int) -> np.ndarray:
    """`x` less its zero point, in float64: sums of 8-bit products are exact there, and run on BLAS."""
    values = x.astype(np.float64)
    if zero_point is not None:
        values -= (zero_point if zero_point.ndim > 1 else _spread(zero_point, x, axis)).astype(np.float64)
    return values


@op("MatMulInteger")
def matmul_integer(
    a: np.ndarray, b: np.ndarray, a_zero_point: np.ndarray | None = None, b_zero_point: np.ndarray | None = None
) -> np.ndarray:
    return matmul(_centered(a, a_zero_point, -2), _centered(b, b_zero_point, -1)).astype(np.int64).astype(np.int32)


@op("ConvInteger")
@attributes_of(conv)
def conv_integer(
    x: np.ndarray,
    w: np.ndarray,
    x_zero_point: np.ndarray | None = None,
    w_zero_point: np.ndarray | None = None,
    **attributes: Any,
) -> np.ndarray:
    sums = conv(_centered(x, x_zero_point, 1), _centered(w, w_zero_point, 0), **attributes)
    return sums.astype(np.int64).astype(np.int32)


def _requantized(sums: np.ndarray, factor: np.ndarray, zero_point: np.ndarray) -> np.ndarray:
    return _round_to(sums.astype(np.float32) * factor, zero_point.reshape(()), zero_point.dtype)


@op("QLinearMatMul")
def quantized_matmul(
    a: np.ndarray,
    a_scale: np.ndarray,
    a_zero_point: np.ndarray,
    b: np.ndarray,
    b_scale: np.ndarray,
    b_zero_point: np.ndarray,
    y_scale: np.ndarray,
    y_zero_point: np.ndarray,
) -> np.ndarray:
    by_row = a_scale if a_scale.ndim > 1 else _spread(a_scale, a, -2)
    factor = by_row.astype(np.float32) * b_scale.astype(np.float32) / y_scale.astype(np.float32)
    sums = matmul_integer(a, b, a_zero_point, b_zero_point)
    return _requantized(sums, factor.reshape(()) if factor.size == 1 else factor, y_zero_point)


@op("QLinearConv")
@attributes_of(conv)
def quantized_conv(
    x: np.ndarray,
    x_scale: np.ndarray,
    x_zero_point: np.ndarray,
    w: np.ndarray,
    w_scale: np.ndarray,
    w_zero_point: np.ndarray,
    y_scale: np.ndarray,
    y_zero_point: np.ndarray,
    bias: np.ndarray | None = None,
    **attributes: Any,
) -> np.ndarray:
    sums = conv_integer(x, w, x_zero_point, w_zero_point, **attributes)
    if bias is not None:
        sums += _spread(bias, sums, 1)
    return _requantized(sums, _spread(x_scale * w_scale / y_scale, sums, 1), y_zero_point)
