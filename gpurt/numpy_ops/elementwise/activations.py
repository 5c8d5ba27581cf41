"""Activations that saturate or gate: the sigmoid, GELU and their kin."""

import math
from typing import Literal

import numpy as np

from ..blocks import map_blocks
from ..dtypes import widened
from ..registry import op
from .error_function import erf, float32_gelu


def _logistic(numerator: np.ndarray | float, x: np.ndarray, slope: float, out: np.ndarray) -> None:
    """numerator / (1 + exp(-slope * x)). Where the exponential overflows, the quotient is rightly 0."""
    np.multiply(x, -slope, out=out)
    np.exp(out, out=out)
    out += 1
    np.divide(numerator, out, out=out)


@op("Sigmoid", cuda="scalar::sigmoid({0})")
@widened
def sigmoid(x: np.ndarray) -> np.ndarray:
    return map_blocks(lambda block, out: _logistic(1, block, 1, out), x)


@op("Swish", cuda="{0} * scalar::sigmoid({alpha} * {0})")
@widened
def swish(x: np.ndarray, *, alpha: float = 1.0) -> np.ndarray:
    return map_blocks(lambda block, out: _logistic(block, block, alpha, out), x)


def _ramp(x: np.ndarray, alpha: float, beta: float, out: np.ndarray) -> np.ndarray:
    np.multiply(x, alpha, out=out)
    out += beta
    return out.clip(0, 1, out=out)


@op("HardSigmoid", cuda="scalar::saturate({alpha} * {0} + {beta})")
@widened
def hard_sigmoid(x: np.ndarray, *, alpha: float = 0.2, beta: float = 0.5) -> np.ndarray:
    return map_blocks(lambda block, out: _ramp(block, alpha, beta, out), x)


@op("HardSwish", cuda="{0} * scalar::saturate({0} * (1.0f / 6) + 0.5f)")
@widened
def hard_swish(x: np.ndarray) -> np.ndarray:
    return map_blocks(lambda block, out: np.multiply(block, _ramp(block, 1 / 6, 0.5, out), out=out), x)


@op("Softplus", cuda="scalar::softplus({0})")
@widened
def softplus(x: np.ndarray) -> np.ndarray:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


@op("Softsign", cuda="{0} / (1.0f + fabsf({0}))")
@widened
def softsign(x: np.ndarray) -> np.ndarray:
    return x / (1 + np.abs(x))


@op("Mish", cuda="{0} * tanhf(scalar::softplus({0}))")
@widened
def mish(x: np.ndarray) -> np.ndarray:
    return map_blocks(lambda block, out: np.multiply(block, np.tanh(softplus(block)), out=out), x)


@op("Shrink")
@widened
def shrink(x: np.ndarray, *, bias: float = 0.0, lambd: float = 0.5) -> np.ndarray:
    return np.where(x < -lambd, x + bias, np.where(x > lambd, x - bias, 0)).astype(x.dtype, copy=False)


def _tanh_gelu(x: np.ndarray, out: np.ndarray) -> None:
    # (1 + tanh(u)) / 2 is the logistic function of 2u.
    _logistic(x, (x * x * 0.044715 + 1) * x, 2 * math.sqrt(2 / math.pi), out)


@op("Gelu")
@widened
def gelu(x: np.ndarray, *, approximate: Literal["none", "tanh"] = "none") -> np.ndarray:
    if approximate == "tanh":
        return map_blocks(_tanh_gelu, x)
    if x.dtype == np.float32:
        return map_blocks(float32_gelu, x)
    return 0.5 * x * (1 + erf(x * math.sqrt(0.5)))
