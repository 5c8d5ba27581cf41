"""The table of shape rules, and the checks that they share."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from gpurt.graph.dims import Dim, Shape, broadcast, equal, maximum
from gpurt.graph.facts import Facts, Operation

Rule: TypeAlias = Callable[[Operation], Facts | list[Facts]]
RULES: dict[str, Rule] = {}


def rule(*op_types: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(op_types, function))
        return function

    return register


def result(operation: Operation, shape: Sequence[Dim], dtype: np.dtype | None = None) -> Facts:
    """An output, by default of the first input's type."""
    return Facts(operation.dtype() if dtype is None else dtype, tuple(shape))


def agreed(operation: Operation, sizes: Sequence[Dim], need: str) -> Dim:
    """Requires that the sizes be equal, and gives a fixed one if there is one."""
    chosen = min(sizes, key=lambda size: not isinstance(size, int))
    for size in sizes:
        operation.require(equal(size, chosen), need)
    return chosen


def require_shape(operation: Operation, index: int, shape: Sequence[Dim], need: str) -> None:
    """For an input that may be absent."""
    if operation.has(index):
        for pair in zip(operation.shape(index), shape, strict=True):
            agreed(operation, pair, need)


def require_broadcast(operation: Operation, shape: Shape, target: Shape) -> None:
    if len(shape) > len(target):
        raise ValueError(f"rank {len(shape)} does not broadcast to rank {len(target)}")
    for size, wanted in zip(reversed(shape), reversed(target), strict=False):
        if size not in (wanted, 1):
            operation.require(maximum(equal(size, wanted), equal(size, 1)), "shapes that broadcast together")


def broadcast_shapes(operation: Operation, shapes: Sequence[Shape]) -> Shape:
    rank = max(map(len, shapes))
    aligned = [(1,) * (rank - len(shape)) + shape for shape in shapes]
    target = tuple(broadcast(*sizes) for sizes in zip(*aligned, strict=True))
    for shape in shapes:
        require_broadcast(operation, shape, target)
    return target
