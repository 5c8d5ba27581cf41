"""The error function, which NumPy lacks."""

import math
from collections.abc import Sequence

import numpy as np

from ..blocks import map_blocks
from ..dtypes import widened
from ..registry import op

# erf(x) = tanh(x * P(x^2)), lowest power first: a minimax fit on [0, 4] with a relative error of 1e-7.
# Beyond 4 the argument keeps growing and float32's tanh is 1, so the input needs no clamp.
_ERF = (1.12837927, 0.102769056, -0.000191830842, -0.000619784622, 8.76373126e-05, -5.66847305e-06, 1.4185207e-07)
# Then gelu(x) = x * (1 + erf(x / sqrt 2)) / 2 = x / (1 + exp(x * Q(x^2))), which does not cancel for negative x.
_GELU = tuple(-math.sqrt(2) * coefficient / 2**power for power, coefficient in enumerate(_ERF))


def _odd_polynomial(x: np.ndarray, coefficients: Sequence[float], out: np.ndarray) -> np.ndarray:
    square = x * x
    np.multiply(square, coefficients[-1], out=out)
    for coefficient in coefficients[-2:0:-1]:
        out += coefficient
        out *= square
    out += coefficients[0]
    out *= x
    return out


def float32_gelu(x: np.ndarray, out: np.ndarray) -> None:
    np.exp(_odd_polynomial(x, _GELU, out), out=out)
    out += 1
    np.divide(x, out, out=out)


@op("Erf")
@widened
def erf(x: np.ndarray) -> np.ndarray:
    if x.dtype == np.float32:
        return map_blocks(lambda block, out: np.tanh(_odd_polynomial(block, _ERF, out), out=out), x)
    return np.fromiter(map(math.erf, x.flat), np.float64, x.size).reshape(x.shape).astype(x.dtype)
