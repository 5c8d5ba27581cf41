"""ReLU, and the activations that differ from it only below a threshold."""

import numpy as np

from ..blocks import map_blocks
from ..dtypes import widened
from ..registry import op


@op("Relu")
@widened
def relu(x: np.ndarray) -> np.ndarray:
    # NumPy vectorises a clip between two scalars, but not a maximum with one.
    return x.clip(0, np.inf) if x.dtype.kind == "f" else np.maximum(x, 0)


@op("LeakyRelu", cuda="{0} < 0 ? {alpha} * {0} : {0}")
@widened
def leaky_relu(x: np.ndarray, *, alpha: float = 0.01) -> np.ndarray:
    return map_blocks(lambda block, out: np.add(np.maximum(block, 0), np.minimum(block, 0) * alpha, out=out), x)


@op("PRelu")
@widened
def parametric_relu(x: np.ndarray, slope: np.ndarray) -> np.ndarray:
    if not np.isfinite(slope).all():  # The quicker form would multiply it by 0.
        return np.where(x < 0, x * slope, x)
    return np.maximum(x, 0) + np.minimum(x, 0) * slope


@op("ThresholdedRelu", cuda="{0} > {alpha} ? {0} : 0.0f")
@widened
def thresholded_relu(x: np.ndarray, *, alpha: float = 1.0) -> np.ndarray:
    return np.where(x > alpha, x, 0)


@op("Elu", cuda="{0} > 0 ? {0} : {alpha} * expm1f({0})")
@widened
def elu(x: np.ndarray, *, alpha: float = 1.0) -> np.ndarray:
    return np.maximum(x, 0) + alpha * np.expm1(np.minimum(x, 0))


@op("Selu", cuda="{gamma} * ({0} > 0 ? {0} : {alpha} * expm1f({0}))")
@widened
def selu(x: np.ndarray, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> np.ndarray:
    return gamma * elu(x, alpha=alpha)


@op("Celu", cuda="{0} > 0 ? {0} : {alpha} * expm1f({0} / {alpha})")
@widened
def celu(x: np.ndarray, *, alpha: float = 1.0) -> np.ndarray:
    return np.maximum(x, 0) + np.minimum(alpha * np.expm1(x / alpha), 0)
