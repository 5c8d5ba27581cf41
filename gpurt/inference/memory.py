"""Where a predictor's tensors are kept, and how they move between the host and its GPU."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from gpurt.device import Device, PinnedMemory


class GpuMemory:
    """One predictor's stream, and the pinned memory that its transfers pass through."""

    def __init__(self, device: Device, stream: Any) -> None:
        self.device = device
        self._staging: PinnedMemory | None = None
        with device.activate():
            self._stream = None if stream is None else device.arrays.as_stream(stream)
            self._staging_is_free = device.new_event()

    @contextmanager
    def active(self) -> Iterator[int]:
        """Makes the GPU and the predictor's stream current, and gives the stream."""
        with self.device.activate(), ExitStack() as stack:
            if self._stream is not None:
                stack.enter_context(self._stream)
            yield self.device.arrays.current_stream()

    def new_pinned(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        with self.device.activate():
            return self.device.allocate_pinned(math.prod(shape) * dtype.itemsize).bytes.view(dtype).reshape(shape)

    def new_array(self, count: int, dtype: np.dtype) -> Any:
        with self.active():
            return self.device.arrays.empty((count,), dtype)

    def zero(self, array: Any) -> None:
        with self.active() as stream:
            self.device.zero(self.device.arrays.address(array), array.nbytes, stream)

    def upload(self, array: Any, source: np.ndarray) -> None:
        with self.active() as stream:
            staged = self._staged(array)
            np.copyto(staged, source)
            self.device.upload(self.device.arrays.address(array), staged.ctypes.data, staged.nbytes, stream)
            self._staging_is_free.record(stream)

    def download(self, value: Any) -> np.ndarray:
        arrays = self.device.arrays
        with self.active() as stream:
            array = arrays.borrow(value)
            array = arrays.dense(array, array.dtype)
            staged = self._staged(array)
            self.device.download(staged.ctypes.data, arrays.address(array), staged.nbytes, stream)
            self.device.synchronize(stream)
            return staged.copy()

    def release(self) -> int:
        """Says how many bytes went back to the driver."""
        with self.active() as stream:
            self._staging_is_free.synchronize()
            self.device.synchronize(stream)
            freed, self._staging = 0 if self._staging is None else self._staging.nbytes, None
            return freed + self.device.arrays.release_unused()

    def _staged(self, like: Any) -> np.ndarray:
        self._staging_is_free.synchronize()
        if self._staging is None or self._staging.nbytes < like.nbytes:
            self._staging = None
            self._staging = self.device.allocate_pinned(like.nbytes * 5 // 4)  # Pinning is slow, so leave some room.
        return self._staging.bytes[: like.nbytes].view(like.dtype).reshape(like.shape)
