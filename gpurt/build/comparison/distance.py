"""How far one result is from another."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

TOLERANCES = {"fp32": 1e-3, "tf32": 1e-2, "fp16": 2e-2, "bf16": 1e-1, "int8": 2e-1}
_WORST_ALLOWANCE = 10  # One element may be this many tolerances off. A mean alone would hide a few wrong ones.
_MASK = -1e30  # Below this a number stands for "never", which minus infinity does as well.


@dataclass(frozen=True)
class Distance:
    error: float  # Root mean square, relative to the reference's. Of integers, the share that differ.
    worst: float | None  # The largest difference, relative to the reference's largest magnitude. Integers have none.
    largest: float  # That magnitude.
    fault: str = ""  # What no number can say, such as an overflow.

    @property
    def severity(self) -> float:
        """The least tolerance that it meets."""
        return math.inf if self.fault else max(self.error, (self.worst or 0) / _WORST_ALLOWANCE)

    def exceeds(self, tolerance: float) -> bool:
        return self.severity > tolerance

    def __str__(self) -> str:
        if self.worst is None:
            return f"{100 * self.error:.3g}% of its values differ" if self.error else "all its values are equal"
        return self.fault or f"error {self.error:.2e}, worst {self.worst:.2e}"


def distance(found: Any, expected: Any) -> Distance:
    if isinstance(expected, list) or expected is None:
        if type(found) is not type(expected) or len(found or ()) != len(expected or ()):
            return Distance(0, 0, 0, "it has another number of items")
        items = map(distance, found or (), expected or ())
        return max(items, key=lambda each: each.severity, default=Distance(0, 0, 0))
    found, expected = np.asarray(found), np.asarray(expected)
    if found.shape != expected.shape:
        return Distance(0, 0, 0, f"its shape is {list(found.shape)}, not {list(expected.shape)}")
    if expected.dtype.kind in "biuOSUT":
        return Distance(np.count_nonzero(found != expected) / max(expected.size, 1), None, 0)
    found, expected = found.astype(np.float64), expected.astype(np.float64)
    is_masked = (expected < _MASK) & (found < _MASK)
    is_number = np.isfinite(expected) & ~is_masked
    same = is_masked | (found == expected) | (np.isnan(found) & np.isnan(expected))
    largest = float(np.abs(expected[is_number]).max(initial=0))
    for is_lost, what in (
        (is_number & np.isinf(found), f"overflow to infinity, where the reference reaches {largest:.3g}"),
        (is_number & np.isnan(found), "are NaN"),
        (~is_number & ~same, "differ where the reference is not finite"),
    ):
        if count := np.count_nonzero(is_lost):
            return Distance(0, 0, largest, f"{count:,} of its {found.size:,} values {what}")
    unit = largest or 1.0
    difference, reference = (found[is_number] - expected[is_number]) / unit, expected[is_number] / unit
    scale = float(np.square(reference).sum()) or max(reference.size, 1)
    return Distance(math.sqrt(np.square(difference).sum() / scale), float(np.abs(difference).max(initial=0)), largest)
