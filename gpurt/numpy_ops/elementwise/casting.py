"""Changes of element type."""

from typing import Literal

import numpy as np

from ..dtypes import numpy_dtype
from ..registry import op

RoundMode = Literal["up", "down", "nearest"]


def _spelled(number: float | str) -> str:
    """As ONNX Runtime writes it."""
    if isinstance(number, float):
        return f"{number:.8g}".replace("nan", "NaN").replace("inf", "INF")
    return str(int(number) if isinstance(number, bool) else number)


def convert(x: np.ndarray, dtype: np.dtype, *, saturate: int = 1, round_mode: RoundMode = "up") -> np.ndarray:
    if x.dtype == dtype:
        return x
    if dtype.kind == "O":
        return np.vectorize(_spelled, [object])(x.astype(object if x.dtype.kind in "biuSU" else np.float64))
    if x.dtype.kind in "OSU":
        x = np.vectorize(int, [dtype])(x) if dtype.kind in "iu" else np.vectorize(float, [np.float64])(x)
    # ml_dtypes converts each of its types to and from NumPy's own, but not to all of its others.
    if x.dtype.isbuiltin != 1:
        x = x.astype(np.float32)
    if dtype.name == "float8_e8m0fnu":
        return _to_power_of_two(x, saturate, round_mode)
    if saturate and dtype.name.startswith("float8"):
        import ml_dtypes  # Late, because an exported package has it only if its model has such types.

        largest = float(ml_dtypes.finfo(dtype).max)
        x = np.clip(x.astype(np.float64), -largest, largest)
    return x.astype(dtype)


def _to_power_of_two(x: np.ndarray, saturate: int, round_mode: RoundMode) -> np.ndarray:
    """float8e8m0 is a bare exponent with a bias of 127, and 255 for NaN."""
    magnitude = np.abs(x.astype(np.float64))
    smallest, largest = 2.0**-127, 2.0**127
    fraction, exponent = np.frexp(np.clip(magnitude, smallest, largest))
    rounds_up = {"up": fraction > 0.5, "nearest": fraction >= 0.75, "down": False}[round_mode]
    valid = ~np.isnan(magnitude) if saturate else (magnitude >= smallest) & (magnitude <= largest)
    return np.where(valid, exponent + 126 + rounds_up, 255).astype(np.uint8).view("float8_e8m0fnu")


@op("Cast")
def cast(x: np.ndarray, *, to: int, saturate: int = 1, round_mode: RoundMode = "up") -> np.ndarray:
    return convert(x, numpy_dtype(to), saturate=saturate, round_mode=round_mode)


@op("CastLike")
def cast_like(x: np.ndarray, target: np.ndarray, *, saturate: int = 1, round_mode: RoundMode = "up") -> np.ndarray:
    return convert(x, target.dtype, saturate=saturate, round_mode=round_mode)


@op("BitCast")
def bit_cast(x: np.ndarray, *, to: int) -> np.ndarray:
    dtype = numpy_dtype(to)
    if dtype.itemsize != x.dtype.itemsize:
        raise ValueError(f"cannot reinterpret {x.dtype} as {dtype}, which has another width")
    return x.view(dtype)
