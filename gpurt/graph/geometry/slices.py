"""What Slice and Split take from their input, for shape rules and launchers alike."""

import itertools
from dataclasses import dataclass

from gpurt.graph.dims import Dim, ceil_div, less, maximum, minimum, select
from gpurt.graph.facts import Operation

_PAST_ANY_SIZE = 2**31 - 1  # Exporters write this, or more, for "to the end".


@dataclass(frozen=True)
class Cut:
    axis: int
    start: Dim
    size: Dim
    step: int = 1


def _position(index: Dim, size: Dim, low: int, high: Dim) -> Dim:
    if isinstance(index, int) and abs(index) >= _PAST_ANY_SIZE:
        return high if index > 0 else minimum(low, high)
    return minimum(maximum(select(less(index, 0), index + size, index), low), high)


def slice_cuts(operation: Operation) -> list[Cut]:
    starts, ends = operation.sizes(1), operation.sizes(2)
    axes = operation.axes(3) if operation.has(3) else range(len(starts))
    steps = operation.fixed(4).ravel().tolist() if operation.has(4) else [1] * len(starts)
    cuts = []
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        size = operation.shape()[axis]
        if step > 0:
            first = _position(start, size, 0, size)
            distance = _position(end, size, 0, size) - first
        elif step < 0:
            first = _position(start, size, 0, size - 1)
            distance = first - _position(end, size, -1, size - 1)
        else:
            raise ValueError("a step is 0")
        step = max(-_PAST_ANY_SIZE, min(step, _PAST_ANY_SIZE))
        cuts.append(Cut(axis, first, maximum(ceil_div(distance, abs(step)), 0), step))
    return cuts


def split_cuts(operation: Operation) -> list[Cut]:
    axis, count = operation.axis(0), len(operation.node.outputs)
    if operation.has(1):
        sizes = operation.sizes(1)
    else:
        total = operation.shape()[axis]
        each = ceil_div(total, count)
        sizes = [each] * (count - 1) + [total - each * (count - 1)]
    starts = itertools.accumulate(sizes[:-1], initial=0)
    return [Cut(axis, start, size) for start, size in zip(starts, sizes, strict=True)]
