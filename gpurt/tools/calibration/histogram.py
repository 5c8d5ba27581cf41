"""The spread of a tensor's values over any number of samples, in fixed memory, and the range to keep of it."""

import math

import numpy as np

_BINS = 4096  # The largest magnitude is always in the upper half.
_PIECE = 1 << 18  # Elements counted at once, which bounds the temporaries.
_MOST_CANDIDATES = 256


class Histogram:
    """Counts magnitudes up to a power of two. Doubling that merges whole bins, so the samples' order has no effect."""

    def __init__(self, *, counts: bool = True) -> None:
        self.low, self.high = math.inf, -math.inf
        self._counts = np.zeros(_BINS, np.int64) if counts else None  # Zeros, which lose nothing, are left out.
        self._exponent: int | None = None
        self._size = 0

    @property
    def is_empty(self) -> bool:
        return self._size == 0

    def add(self, x: np.ndarray) -> bool:
        """Gives False, and takes nothing, if a value is not finite."""
        if x.size == 0:
            return True
        low, high = float(x.min()), float(x.max())
        if not (math.isfinite(low) and math.isfinite(high)):
            return False
        self.low, self.high, self._size = min(self.low, low), max(self.high, high), self._size + x.size
        if self._counts is not None and (low or high):
            exponent = math.frexp(max(-self.low, self.high))[1]
            if self._exponent is not None and exponent > self._exponent:
                merged = self._counts.reshape(-1, min(2 ** (exponent - self._exponent), _BINS)).sum(axis=1)
                self._counts = np.pad(merged, (0, _BINS - merged.size))
            self._exponent, flat = exponent, x.ravel("K")
            for start in range(0, flat.size, _PIECE):
                piece = flat[start : start + _PIECE]
                bins = np.ldexp(np.abs(piece), _BINS.bit_length() - 1 - exponent).astype(np.intp)
                self._counts += np.bincount(bins, minlength=_BINS)
                self._counts[0] -= piece.size - np.count_nonzero(piece)
        return True

    def range(self, method: str, percentile: float) -> tuple[float, float]:
        if method == "minmax" or self._counts is None or self._exponent is None:
            return self.low, self.high
        if method == "percentile":
            beyond = self._counts.sum() - np.cumsum(self._counts)
            kept = int(np.argmax(beyond <= self._size * (1 - percentile / 100))) + 1
        else:
            kept = _least_divergent(np.trim_zeros(self._counts, "b"), 128 if self.low < 0 < self.high else 256)
        limit = math.ldexp(kept / _BINS, self._exponent)
        return min(max(self.low, -limit), limit), max(min(self.high, limit), -limit)


def _least_divergent(counts: np.ndarray, quantized_values: int) -> int:
    """How many bins to keep, so that quantising them loses least information, by Kullback and Leibler's measure."""
    counts = counts.astype(np.float64)
    candidates = np.unique(np.linspace(quantized_values, counts.size, _MOST_CANDIDATES).astype(int))[::-1]
    return int(min(candidates, key=lambda kept: _divergence(counts, kept, quantized_values)))


def _divergence(counts: np.ndarray, kept: int, quantized_values: int) -> float:
    clipped = counts[:kept].copy()
    clipped[-1] += counts[kept:].sum()
    value, is_used = np.arange(kept) * quantized_values // kept, clipped > 0
    # A quantised value's count is shared evenly among its bins in use. What was clipped is missing from it.
    shared = np.bincount(value, counts[:kept])[value[is_used]] / np.bincount(value, is_used)[value[is_used]]
    if not shared.all():
        return math.inf
    return float(np.sum(clipped[is_used] * np.log(clipped[is_used] / shared)))
