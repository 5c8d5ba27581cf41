"""Resize. Every mode separates by axis, into a weighted sum of a few gathered slices."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from ...graph.shapes.numbers import scaled
from ..arguments import integers, on_axis, positive_axes
from ..dtypes import is_integer, widened
from ..reduce.reductions import value_range
from ..registry import op

Transformation = Literal[
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_crop_and_resize"
]
NearestMode = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
AspectPolicy = Literal["stretch", "not_larger", "not_smaller"]

# Scales such as 1/3 are inexact. A coordinate this close to halfway, or to an edge, is taken to lie on it.
_TIE = 1e-6


def cubic_weight(distance: np.ndarray, a: float) -> np.ndarray:
    """Keys' cubic convolution kernel, at a non-negative distance."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


def _targets(
    lengths: Sequence[int], scales: np.ndarray | None, sizes: np.ndarray | None, policy: AspectPolicy
) -> list[tuple[int, float]]:
    """The output length and the scale for each resized axis."""
    given = [each for each in (scales, sizes) if each is not None and each.size]
    if len(given) != 1 or given[0].shape != (len(lengths),):
        raise ValueError(f"expected either scales or sizes, with one value for each of {len(lengths)} axes")
    if given[0] is scales:
        if not (np.isfinite(scales) & (scales > 0)).all():
            raise ValueError(f"scales must be positive, but are {scales.tolist()}")
        return [(scaled(length, scale), float(scale)) for length, scale in zip(lengths, scales, strict=True)]
    counts = integers(given[0])
    if any(count < 0 or (count and not length) for count, length in zip(counts, lengths, strict=True)):
        raise ValueError(f"cannot resize axes of sizes {list(lengths)} to {counts}")
    ratios = [
        float(np.float32(count) / np.float32(length)) if length else 1.0
        for count, length in zip(counts, lengths, strict=True)
    ]
    if policy == "stretch":
        return list(zip(counts, ratios, strict=True))
    common = min(ratios) if policy == "not_larger" else max(ratios)
    return [(int(length * common + 0.5), common) for length in lengths]


def _source_coordinates(
    mode: Transformation, length: int, count: int, scale: float, region: tuple[float, float]
) -> np.ndarray:
    """Where each of `count` output elements lies in an input axis of `length` elements.

    In float32 and in ONNX Runtime's order of steps, because a last bit can decide which element is the nearest.
    """
    target = np.arange(count, dtype=np.float32)
    if mode == "asymmetric":
        return target / scale
    if mode == "tf_crop_and_resize":
        start, end = region
        fraction = target / (count - 1) if count > 1 else target + 0.5
        return (start + fraction * (end - start)) * (length - 1)
    if count == 1 and mode in ("align_corners", "pytorch_half_pixel"):
        return target
    if mode == "align_corners":
        return target * (length - 1) / (count - 1)
    if mode == "half_pixel_symmetric":
        shift = length / 2 * (1 - count / (np.float32(scale) * length))
        return (shift + (target.astype(np.float64) + 0.5) / scale - 0.5).astype(np.float32)
    return (target + 0.5) / scale - 0.5


def _nearest(source: np.ndarray, mode: NearestMode) -> np.ndarray:
    if mode in ("floor", "round_prefer_ceil"):
        return np.floor(source + (0 if mode == "floor" else 0.5 + _TIE)).astype(np.intp)
    return np.ceil(source - (0 if mode == "ceil" else 0.5 + _TIE)).astype(np.intp)


def _interpolate(
    x: np.ndarray, axis: int, source: np.ndarray, cubic_a: float | None, stretch: float, exclude_outside: int
) -> np.ndarray:
    """Filter along one axis with a linear or cubic kernel that is `stretch` times its usual width."""
    reach = math.ceil((1 if cubic_a is None else 2) * stretch)
    taps = np.floor(source).astype(np.intp) + np.arange(1 - reach, reach + 1)[:, None]
    distance = np.abs(taps - source) / stretch
    weights = np.maximum(1 - distance, 0) if cubic_a is None else cubic_weight(distance, cubic_a)
    if exclude_outside:
        weights *= (taps >= 0) & (taps < x.shape[axis])
    total = weights.sum(0)
    weights = (weights / np.where(total == 0, 1, total)).astype(x.dtype)
    result = np.take(x, taps[0], axis, mode="clip")
    result *= on_axis(weights[0], axis, x.ndim)
    for tap, weight in zip(taps[1:], weights[1:], strict=True):
        term = np.take(x, tap, axis, mode="clip")
        term *= on_axis(weight, axis, x.ndim)
        result += term
    return result


@op("Resize")
@widened
def resize(
    x: np.ndarray,
    roi: np.ndarray | None = None,
    scales: np.ndarray | None = None,
    sizes: np.ndarray | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: Transformation = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: AspectPolicy = "stretch",
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    nearest_mode: NearestMode = "round_prefer_floor",
) -> np.ndarray:
    chosen = positive_axes(axes or range(x.ndim), x.ndim)
    targets = _targets([x.shape[axis] for axis in chosen], scales, sizes, keep_aspect_ratio_policy)
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    regions = [(0.0, 1.0)] * len(chosen)
    if crops:
        if roi is None or roi.shape != (2 * len(chosen),):
            raise ValueError(f"tf_crop_and_resize needs a roi of {2 * len(chosen)} values")
        regions = [(start, end) for start, end in roi.reshape(2, -1).T.tolist()]
    elif all(count == x.shape[axis] for axis, (count, _) in zip(chosen, targets, strict=True)):
        return x  # As in ONNX Runtime, a scale too near 1 to change any size moves nothing.

    rounds = mode != "nearest" and is_integer(x.dtype)
    result = x.astype(np.float64) if rounds else x
    outside = np.zeros((), bool)
    # The last axis is gathered element by element, so it goes first, before upsampling has grown the others.
    for axis, (count, scale), region in sorted(zip(chosen, targets, regions, strict=True), reverse=True):
        length = x.shape[axis]
        if (count, scale, region) == (length, 1, (0, 1)):
            continue
        source = _source_coordinates(coordinate_transformation_mode, length, count, scale, region).astype(np.float64)
        if crops:
            outside = outside | on_axis((source < -_TIE) | (source > length - 1 + _TIE), axis, x.ndim)
        if mode == "nearest" or count == 0:
            result = np.take(result, _nearest(source, nearest_mode), axis, mode="clip")
        else:
            stretch = max(1 / scale, 1) if antialias else 1
            cubic_a = cubic_coeff_a if mode == "cubic" else None
            result = _interpolate(result, axis, source, cubic_a, stretch, exclude_outside)
    if rounds:
        result = np.rint(result).clip(*value_range(x.dtype)).astype(x.dtype)
    return np.where(outside, np.array(extrapolation_value).astype(x.dtype), result) if outside.any() else result
