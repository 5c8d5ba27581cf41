"""The tensor maps of a segment's launches, as further words of its bindings."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from gpurt.device.tensor_maps import MAP_WORDS, padding_words
from gpurt.graph.dims import Dim, select
from gpurt.plan.steps import Argument, Launch
from gpurt.plan.tensors import Buffer, Tensor


def mapped_matrices(launches: Sequence[Launch], twins: Mapping[Buffer, Buffer]) -> list[Tensor | None]:
    """Each launch's. Layers reuse the arena, so many are the same."""
    mapped = (launch.mapped for launch in launches)
    return [x and replace(x, buffer=twins.get(x.buffer, x.buffer)) for x in mapped]


def find_maps(launches: Sequence[Launch], matrices: Sequence[Tensor | None]) -> dict[Tensor, list[Argument]]:
    """Each mapped matrix, with the fields that a `MapEncoder` takes. At a size where none reads it, it has no rows."""
    readers: dict[Tensor, Dim] = {}
    for launch, matrix in zip(launches, matrices, strict=True):
        if matrix is not None:
            readers[matrix] = readers.get(matrix, 0) + launch.when
    return {
        x: [x, x.shape[1] * x.dtype.itemsize, select(count, x.shape[0], 0), x.strides[0] * x.dtype.itemsize]
        for x, count in readers.items()
    }


def with_maps(
    slots: np.ndarray, launches: Sequence[Launch], matrices: Sequence[Tensor | None], first: int
) -> np.ndarray:
    """Puts each launch's map after the slots of its arguments. The maps' words have the slots from `first` on."""
    starts = {matrix: first + MAP_WORDS * index for index, matrix in enumerate(dict.fromkeys(filter(None, matrices)))}
    given, found, done = slots.tolist(), list[int](), 0
    for launch, matrix in zip(launches, matrices, strict=True):
        count = len(launch.arguments)
        found += given[done : done + count]
        done += count
        if matrix is not None:
            found += found[-1:] * padding_words(count)  # Any word will do.
            found += range(starts[matrix], starts[matrix] + MAP_WORDS)
    return np.array(found, np.intp)
