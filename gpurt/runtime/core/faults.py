"""The flags by which kernels report bad data, such as an index out of range."""

from collections.abc import Sequence

import numpy as np

from ...device.device import Device
from ...support.errors import Error


class FaultFlags:
    """They lie in pinned memory, so reading them takes no copy. Each has its message."""

    def __init__(self, device: Device, messages: Sequence[str]) -> None:
        self._messages = messages
        self.addresses: list[int] = []
        if messages:
            pinned = device.allocate_pinned(4 * len(messages))
            self._flags = pinned.bytes.view(np.int32)
            self._flags[:] = 0
            self._clear = self._flags.tobytes()
            self.addresses = list(range(pinned.address, pinned.address + pinned.nbytes, 4))

    def check(self) -> None:
        """Only after kernels that have flags have finished."""
        if self._flags.tobytes() != self._clear:  # Far quicker than `any`.
            message = self._messages[int(self._flags.argmax())]
            self._flags[:] = 0
            raise Error(f"{message}. Check the values of the inputs.")
