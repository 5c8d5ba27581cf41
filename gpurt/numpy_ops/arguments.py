"""Reading and checking the small inputs that steer an op: axes, sizes, indices and shared attributes."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from .registry import Function


def attributes_of(source: Callable[..., Any]) -> Callable[[Function], Function]:
    """For an op that passes `**attributes` on to `source`: its signature lists those that `source` takes."""
    shared = [each for each in inspect.signature(source).parameters.values() if each.kind is each.KEYWORD_ONLY]

    def extend(function: Any) -> Any:
        *own, _ = inspect.signature(function).parameters.values()
        function.__signature__ = inspect.Signature([*own, *shared])
        return function

    return extend


def integers(array: np.ndarray) -> list[int]:
    return [int(each) for each in array.ravel().tolist()]


def scalar(array: np.ndarray, name: str) -> Any:
    """The Python value of a one-element array. Exporters give scalars rank 0 or rank 1."""
    if array.size != 1:
        raise ValueError(f"{name} must hold one value, but has shape {array.shape}")
    return array.item()


def positive_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def positive_axes(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    result = tuple(positive_axis(axis, rank) for axis in axes)
    if len(set(result)) != len(result):
        raise ValueError(f"the axes {result} name one axis twice")
    return result


def check_indices(indices: np.ndarray, size: int, axis: int) -> None:
    if indices.size:
        for index in (int(indices.min()), int(indices.max())):
            if not -size <= index < size:
                raise IndexError(f"index {index} is out of range for axis {axis}, which has size {size}")


def along(axis: int, index: Any) -> tuple[Any, ...]:
    """A subscript that applies `index` to one non-negative axis."""
    return (slice(None),) * axis + (index,)


def on_axis(vector: np.ndarray, axis: int, rank: int) -> np.ndarray:
    """A vector shaped to broadcast along one non-negative axis of an array of the given rank."""
    return vector.reshape(vector.size, *(1,) * (rank - axis - 1))
