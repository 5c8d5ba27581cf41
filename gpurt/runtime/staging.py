"""Pinned memory that a call's host arrays pass through, so that their copies wait for neither the host nor a kernel."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from gpurt.device import Device
from gpurt.device.handles import aligned
from gpurt.runtime.core.binding import Place

MOST_BYTES = 256 << 20  # Each way. Pinned pages cannot be swapped out, so larger calls go through the driver's buffers.
_LEAST_BYTES = 64 << 10


def can_stage(arrays: Sequence[Any]) -> bool:
    are_numbers = all(isinstance(each, np.ndarray | Place) and each.dtype.kind not in "OSUT" for each in arrays)
    return are_numbers and sum(aligned(each.nbytes) for each in arrays) <= MOST_BYTES


class Staging:
    """One direction of one context. Its arrays are valid until it is next asked for some."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._bytes = np.empty(0, np.uint8)

    @property
    def nbytes(self) -> int:
        return self._bytes.nbytes

    def arrays_like(self, arrays: Sequence[np.ndarray | Place]) -> list[np.ndarray]:
        *offsets, total = accumulate((aligned(each.nbytes) for each in arrays), initial=0)
        if total > self.nbytes:  # Pinning takes milliseconds, so the block doubles.
            self._bytes = self._device.allocate_pinned(max(1 << (total - 1).bit_length(), _LEAST_BYTES)).bytes
        return [
            self._bytes[offset : offset + each.nbytes].view(each.dtype).reshape(each.shape)
            for each, offset in zip(arrays, offsets, strict=True)
        ]
