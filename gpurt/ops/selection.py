"""Reductions, and ops that pick elements out."""

from collections.abc import Sequence

import numpy as np

from gpurt.graph.facts import FLOAT32, INT64
from gpurt.ops.defining import Array, op
from gpurt.tracing.array import as_sizes, axis_of, cast, emit, emit_all, trace_of

Axes = int | Sequence[int] | None


@op
def sum(x: Array, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """As `np.sum`."""
    return x.sum(axis, keepdims=keepdims)


@op
def mean(x: Array, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """As `np.mean`."""
    return x.mean(axis, keepdims=keepdims)


@op
def max(x: Array, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """As `np.max`."""
    return x.max(axis, keepdims=keepdims)


@op
def min(x: Array, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """As `np.min`."""
    return x.min(axis, keepdims=keepdims)


@op
def argmax(x: Array, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """As `np.argmax`."""
    return x.argmax(axis, keepdims=keepdims)


@op
def argmin(x: Array, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """As `np.argmin`."""
    return x.argmin(axis, keepdims=keepdims)


@op
def topk(x: Array, k: int, axis: int = -1, largest: bool = True, *, dim: int | None = None) -> tuple[Array, Array]:
    """The k largest or smallest values along `axis`, in order, and their indices. `dim` is PyTorch's name for it."""
    chosen = axis_of(axis if dim is None else dim, x.ndim)
    values, indices = emit_all("TopK", 2, x, as_sizes(x.trace, [k]), axis=chosen, largest=int(largest))
    return values, indices


@op
def nms(boxes: Array, scores: Array, iou_threshold: float) -> Array:
    """The indices of the boxes (x1, y1, x2, y2) that no better one overlaps by more than the threshold, best first."""
    corners = cast(boxes, FLOAT32).reshape(1, scores.shape[0], 4)
    limits = as_sizes(boxes.trace, [boxes.shape[0]]), np.array([iou_threshold], FLOAT32)
    return emit("NonMaxSuppression", corners, cast(scores, FLOAT32).reshape(1, 1, boxes.shape[0]), *limits)[:, 2]


def arange(start: int, stop: int | None = None, step: int = 1) -> Array:
    """As `np.arange` for whole numbers. Inside `gpurt.compile` it also takes open sizes, which NumPy's cannot."""
    start, stop = (0, start) if stop is None else (start, stop)
    if (trace := trace_of(start, stop)) is None:
        return np.arange(start, stop, step)
    return emit("Range", *(as_sizes(trace, [each]).reshape(()) for each in (start, stop)), np.array(step, INT64))
