"""Tensors on the GPU, as they pass between steps."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from gpurt.device import Device, Memory
from gpurt.runtime.core.binding import Place

_SMALLEST_BLOCK = 512


class DeviceValue(Place):
    """Dense. NumPy reads it through `__array__`, which waits for the GPU."""

    __slots__ = ("__weakref__", "_download", "_host", "in_place", "owner")

    def __init__(
        self,
        address: int,
        shape: tuple[int, ...],
        dtype: np.dtype,
        download: Callable[[DeviceValue], np.ndarray],
        owner: object = None,
        in_place: bool = False,
    ) -> None:
        """`in_place` says that the address will come back at later calls, so a graph may be captured with it."""
        self.in_place = in_place
        self.address, self.shape, self.dtype, self.owner = address, shape, dtype, owner
        self.nbytes = math.prod(shape) * dtype.itemsize
        self._download = download
        self._host: np.ndarray | None = None

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if self._host is None:
            self._host = self._download(self)
        return np.array(self._host, dtype, copy=copy)

    def arrived(self, array: np.ndarray) -> None:
        """Its elements came to the host with others, so reading them takes no wait."""
        self._host = array

    def shorten(self, shape: tuple[int, ...]) -> None:
        """Keeps as many elements, from the start of this vector, as that shape has."""
        self.shape, self.nbytes = shape, math.prod(shape) * self.dtype.itemsize
        if self._host is not None:
            self._host = self._host[: math.prod(shape)].reshape(shape)


def join_neighbours(values: Iterable[DeviceValue], gap: int) -> list[tuple[Place, list[DeviceValue]]]:
    """Spans of bytes, each with the values in it. Neighbours are under `gap` bytes apart."""
    spans: list[tuple[Place, list[DeviceValue]]] = []
    for value in sorted(values, key=lambda each: each.address):
        if not spans or value.address >= spans[-1][0].address + spans[-1][0].nbytes + gap:
            spans.append((Place(value.address, (0,), np.dtype(np.uint8), 0), []))
        span, members = spans[-1]
        span.nbytes = max(span.nbytes, value.address + value.nbytes - span.address)
        span.shape = (span.nbytes,)
        members.append(value)
    return spans


class BlockPool:
    """Memory for values that outlive their segment. One context's work runs in order, so reuse needs no wait."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._free: dict[int, list[Memory]] = {}

    def take_for(self, value: Any) -> int:
        """The address of a block that stays the value's own for as long as it lives."""
        nbytes = max(1 << (value.nbytes - 1).bit_length(), _SMALLEST_BLOCK)
        free = self._free.setdefault(nbytes, [])
        block = free.pop() if free else self._device.allocate(nbytes)
        weakref.finalize(value, free.append, block).atexit = False
        return block.address

    @property
    def nbytes(self) -> int:
        return sum(nbytes * len(free) for nbytes, free in self._free.items())

    def clear(self) -> None:
        self._free.clear()
