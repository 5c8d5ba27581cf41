"""Activations and softmax."""

from typing import Any

import numpy as np

from gpurt.ops.defining import Array, choice, floats, op
from gpurt.tracing.array import axis_of, emit


def _apply(op_type: str, x: Array, **attributes: Any) -> Array:
    floats(x)
    return emit(op_type, x, **attributes)


@op
def relu(x: Array) -> Array:
    """max(x, 0)."""
    return emit("Relu", x)


@op
def relu6(x: Array) -> Array:
    """min(max(x, 0), 6)."""
    return np.clip(x, 0, 6)


@op
def leaky_relu(x: Array, negative_slope: float = 0.01) -> Array:
    """x where it is positive, and else x * negative_slope."""
    return _apply("LeakyRelu", x, alpha=float(negative_slope))


@op
def elu(x: Array, alpha: float = 1.0) -> Array:
    """x where it is positive, and else alpha * (exp(x) - 1)."""
    return _apply("Elu", x, alpha=float(alpha))


@op
def gelu(x: Array, approximate: str = "none") -> Array:
    """x times the normal distribution's function of x, or with approximate="tanh" its usual approximation."""
    return _apply("Gelu", x, approximate=choice(approximate, "approximate", ("none", "tanh")))


@op
def sigmoid(x: Array) -> Array:
    """1 / (1 + exp(-x))."""
    return _apply("Sigmoid", x)


@op
def silu(x: Array) -> Array:
    """x * sigmoid(x)."""
    return x * _apply("Sigmoid", x)


@op
def tanh(x: Array) -> Array:
    """The hyperbolic tangent."""
    return _apply("Tanh", x)


@op
def hardsigmoid(x: Array) -> Array:
    """x / 6 + 1 / 2, kept between 0 and 1."""
    return _apply("HardSigmoid", x, alpha=1 / 6, beta=0.5)


@op
def hardswish(x: Array) -> Array:
    """x * hardsigmoid(x)."""
    return _apply("HardSwish", x)


@op
def softplus(x: Array) -> Array:
    """log(1 + exp(x))."""
    return _apply("Softplus", x)


@op
def mish(x: Array) -> Array:
    """x * tanh(softplus(x))."""
    return _apply("Mish", x)


@op
def softmax(x: Array, axis: int = -1, *, dim: int | None = None) -> Array:
    """exp(x), scaled to add up to 1 along `axis`. `dim` is PyTorch's name for it."""
    return _apply("Softmax", x, axis=axis_of(axis if dim is None else dim, x.ndim))


@op
def log_softmax(x: Array, axis: int = -1, *, dim: int | None = None) -> Array:
    """The logarithm of `softmax`, accurate where that is tiny."""
    return _apply("LogSoftmax", x, axis=axis_of(axis if dim is None else dim, x.ndim))
