"""Arithmetic, comparisons and logic, element by element, with broadcasting."""

import functools
from collections.abc import Callable
from typing import Literal

import numpy as np

from ..dtypes import is_integer, widen, widened
from ..registry import op

_UNARY: dict[str, np.ufunc] = {
    "Abs": np.absolute,
    "Acos": np.arccos,
    "Acosh": np.arccosh,
    "Asin": np.arcsin,
    "Asinh": np.arcsinh,
    "Atan": np.arctan,
    "Atanh": np.arctanh,
    "BitwiseNot": np.invert,
    "Ceil": np.ceil,
    "Cos": np.cos,
    "Cosh": np.cosh,
    "Exp": np.exp,
    "Expm1": np.expm1,
    "Floor": np.floor,
    "IsNaN": np.isnan,
    "Log": np.log,
    "Log1p": np.log1p,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Reciprocal": np.reciprocal,
    "Round": np.rint,
    "Sign": np.sign,
    "Sin": np.sin,
    "Sinh": np.sinh,
    "Sqrt": np.sqrt,
    "Tan": np.tan,
    "Tanh": np.tanh,
}

_BINARY: dict[str, np.ufunc] = {
    "Add": np.add,
    "And": np.logical_and,
    "BitwiseAnd": np.bitwise_and,
    "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor,
    "Equal": np.equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Mul": np.multiply,
    "Or": np.logical_or,
    "Sub": np.subtract,
    "Xor": np.logical_xor,
}


# The wrappers fix the number of inputs: a ufunc would take one more as the array to write to.
def _unary(ufunc: np.ufunc) -> Callable[[np.ndarray], np.ndarray]:
    return widened(lambda x: ufunc(x))


def _binary(ufunc: np.ufunc) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    return lambda a, b: ufunc(a, b)


for _name, _ufunc in _UNARY.items():
    op(_name)(_unary(_ufunc))
for _name, _ufunc in _BINARY.items():
    op(_name)(_binary(_ufunc))


def _check_divisor(a: np.ndarray, b: np.ndarray) -> None:
    if a.size and not b.all():
        raise ValueError("integer division by zero")


@op("Div")
def divide(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if not is_integer(a.dtype):
        return np.divide(a, b)
    _check_divisor(a, b)
    # ONNX truncates towards zero, where NumPy floors.
    return (a - np.fmod(a, b)) // b


@op("Mod")
@widened
def modulo(a: np.ndarray, b: np.ndarray, *, fmod: int = 0) -> np.ndarray:
    if is_integer(a.dtype):
        _check_divisor(a, b)
    return np.fmod(a, b) if fmod else np.mod(a, b)


@op("Pow")
@widened
def power(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    y = widen(y)
    if is_integer(x.dtype):
        if is_integer(y.dtype) and (y >= 0).all():
            return np.power(x, y.astype(x.dtype))
        return np.power(x.astype(np.float64), y).astype(x.dtype)
    # Spelled-out layer norms square, and the tanh form of GELU cubes; a general power is far slower.
    if y.size == 1 and y.ndim <= x.ndim and y.item() in (2, 3):
        return x * x if y.item() == 2 else x * x * x
    return np.power(x, y).astype(x.dtype, copy=False)


@op("BitShift")
def bit_shift(x: np.ndarray, y: np.ndarray, *, direction: Literal["LEFT", "RIGHT"]) -> np.ndarray:
    return np.left_shift(x, y) if direction == "LEFT" else np.right_shift(x, y)


@op("Max")
def maximum(first: np.ndarray, *others: np.ndarray) -> np.ndarray:
    return functools.reduce(np.maximum, others, first)


@op("Min")
def minimum(first: np.ndarray, *others: np.ndarray) -> np.ndarray:
    return functools.reduce(np.minimum, others, first)


@op("Sum")
@widened
def total(first: np.ndarray, *others: np.ndarray) -> np.ndarray:
    return functools.reduce(np.add, others, first)


@op("Mean")
@widened
def mean(first: np.ndarray, *others: np.ndarray) -> np.ndarray:
    return total(first, *others) / (1 + len(others))


@op("Clip")
@widened
def clip(x: np.ndarray, low: np.ndarray | None = None, high: np.ndarray | None = None) -> np.ndarray:
    if low is None and high is None:
        return x
    return np.clip(x, None if low is None else low.reshape(()), None if high is None else high.reshape(()))


@op("IsInf")
def is_infinite(x: np.ndarray, *, detect_negative: int = 1, detect_positive: int = 1) -> np.ndarray:
    return np.isinf(x) & np.where(np.signbit(x), bool(detect_negative), bool(detect_positive))


@op("Where")
def where(condition: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.where(condition, x, y)
