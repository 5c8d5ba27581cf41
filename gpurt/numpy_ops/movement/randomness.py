"""Random numbers. A node with a seed gives the same numbers on every run."""

from collections.abc import Sequence

import numpy as np

from ..arguments import scalar
from ..dtypes import numpy_dtype, widen
from ..registry import op

_shared: list[np.random.Generator] = []


def seed_unseeded_nodes(seed: int) -> None:
    """From now on they all draw from one stream, which this seed starts."""
    _shared[:] = [np.random.default_rng(seed % 2**64)]


def _generator(seed: float | None) -> np.random.Generator:
    if seed is None and _shared:
        return _shared[0]
    return np.random.default_rng(None if seed is None else int(np.float64(seed).view(np.uint64)))


def _typed_like(values: np.ndarray, x: np.ndarray, dtype: int | None) -> np.ndarray:
    return values.astype(x.dtype if dtype is None else numpy_dtype(dtype))


@op("RandomUniform", random=True)
def random_uniform(
    *, dtype: int = 1, high: float = 1.0, low: float = 0.0, seed: float | None = None, shape: Sequence[int]
) -> np.ndarray:
    return _generator(seed).uniform(low, high, shape).astype(numpy_dtype(dtype))


@op("RandomUniformLike", random=True)
def random_uniform_like(
    x: np.ndarray, *, dtype: int | None = None, high: float = 1.0, low: float = 0.0, seed: float | None = None
) -> np.ndarray:
    return _typed_like(_generator(seed).uniform(low, high, x.shape), x, dtype)


@op("RandomNormal", random=True)
def random_normal(
    *, dtype: int = 1, mean: float = 0.0, scale: float = 1.0, seed: float | None = None, shape: Sequence[int]
) -> np.ndarray:
    return _generator(seed).normal(mean, scale, shape).astype(numpy_dtype(dtype))


@op("RandomNormalLike", random=True)
def random_normal_like(
    x: np.ndarray, *, dtype: int | None = None, mean: float = 0.0, scale: float = 1.0, seed: float | None = None
) -> np.ndarray:
    return _typed_like(_generator(seed).normal(mean, scale, x.shape), x, dtype)


@op("Bernoulli", random=True)
def bernoulli(x: np.ndarray, *, dtype: int | None = None, seed: float | None = None) -> np.ndarray:
    return _typed_like(_generator(seed).random(x.shape) < widen(x), x, dtype)


@op("Dropout")
def dropout(
    x: np.ndarray, ratio: np.ndarray | None = None, training_mode: np.ndarray | None = None, *, seed: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    if training_mode is None or not scalar(training_mode, "training_mode"):
        return x, np.broadcast_to(True, x.shape)
    dropped = 0.5 if ratio is None else float(scalar(ratio, "ratio"))
    if not 0 <= dropped < 1:
        raise ValueError(f"the ratio must be at least 0 and below 1, but is {dropped}")
    kept = _generator(seed).random(x.shape) >= dropped
    return (widen(x) * kept / (1 - dropped)).astype(x.dtype), kept
