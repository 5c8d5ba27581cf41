"""Sequences, which are lists of arrays, and optionals, which are a value or None."""

from typing import Any

import numpy as np

from ..arguments import integers, positive_axis, scalar
from ..movement.copies import cut
from ..registry import Subgraph, op

Arrays = list[np.ndarray]


def _index(sequence: Arrays, position: np.ndarray | None, *, inserting: bool = False) -> int:
    """A position as a non-negative index. The default is the last that is allowed."""
    last = len(sequence) if inserting else len(sequence) - 1
    index = last if position is None else scalar(position, "the position")
    if not -len(sequence) <= index <= last:
        raise IndexError(f"position {index} is out of range for a sequence of length {len(sequence)}")
    return index + len(sequence) if index < 0 else index


@op("SequenceEmpty")
def sequence_empty(*, dtype: int = 1) -> Arrays:
    """A list has no element type of its own, so `dtype` matters only to type inference."""
    return []


@op("SequenceConstruct")
def sequence_construct(*items: np.ndarray) -> Arrays:
    return list(items)


@op("SequenceLength")
def sequence_length(sequence: Arrays) -> np.ndarray:
    return np.array(len(sequence), np.int64)


@op("SequenceAt")
def sequence_at(sequence: Arrays, position: np.ndarray) -> np.ndarray:
    return sequence[_index(sequence, position)]


@op("SequenceInsert")
def sequence_insert(sequence: Arrays, item: np.ndarray, position: np.ndarray | None = None) -> Arrays:
    index = _index(sequence, position, inserting=True)
    return [*sequence[:index], item, *sequence[index:]]


@op("SequenceErase")
def sequence_erase(sequence: Arrays, position: np.ndarray | None = None) -> Arrays:
    index = _index(sequence, position)
    return [*sequence[:index], *sequence[index + 1 :]]


@op("SplitToSequence")
def split_to_sequence(x: np.ndarray, split: np.ndarray | None = None, *, axis: int = 0, keepdims: int = 1) -> Arrays:
    axis = positive_axis(axis, x.ndim)
    length = x.shape[axis]
    if split is None:
        return [part if keepdims else part.squeeze(axis) for part in cut(x, [1] * length, axis)]
    if split.ndim:
        return cut(x, integers(split), axis)
    if (step := int(split)) < 1:
        raise ValueError(f"cannot split into parts of size {step}")
    return cut(x, [min(step, length - start) for start in range(0, length, step)], axis)


@op("ConcatFromSequence")
def concat_from_sequence(sequence: Arrays, *, axis: int, new_axis: int = 0) -> np.ndarray:
    return np.stack(sequence, axis) if new_axis else np.concatenate(sequence, axis)


@op("SequenceMap")
def sequence_map(sequence: Arrays, *others: Any, body: Subgraph, outputs: int) -> tuple[Arrays, ...]:
    if any(isinstance(other, list) and len(other) != len(sequence) for other in others):
        raise ValueError(f"every sequence must have the length of the first, {len(sequence)}")
    columns = [other if isinstance(other, list) else [other] * len(sequence) for other in others]
    results = [body.run(*arguments) for arguments in zip(sequence, *columns, strict=True)]
    return tuple([np.asarray(result[index]) for result in results] for index in range(outputs))


@op("Optional")
def optional(value: Any = None, *, type: object = None) -> Any:
    """None has no element type of its own, so `type` matters only to type inference."""
    return value


@op("OptionalHasElement")
def optional_has_element(value: Any = None) -> np.ndarray:
    return np.array(value is not None)


@op("OptionalGetElement")
def optional_get_element(value: Any) -> Any:
    if value is None:
        raise ValueError("the optional value is empty")
    return value
