"""Memory on the GPU: blocks for buffers of fixed size, and the arena for those whose size changes."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from itertools import accumulate

import numpy as np

from ...device.device import Device
from ...device.handles import Memory, aligned
from ...support.errors import Error
from .binding import Binding

_GROWTH = 1.25  # So that sizes which creep upwards do not each wait for a new arena.
_MOST_BYTES = 1 << 48


def allocate_together(device: Device, sizes: Sequence[int]) -> tuple[Memory, list[int]]:
    """One block, and the address of each buffer in it."""
    *offsets, total = accumulate(map(aligned, sizes), initial=0)
    memory = device.allocate(total)
    return memory, [memory.address + offset for offset in offsets]


def upload_together(device: Device, arrays: Sequence[np.ndarray]) -> tuple[Memory, list[int]]:
    memory, addresses = allocate_together(device, [array.nbytes for array in arrays])
    stream = device.new_stream()
    for address, array in zip(addresses, arrays, strict=True):
        device.upload(address, array.ctypes.data, array.nbytes, stream.handle)
    device.synchronize(stream.handle)
    return memory, addresses


def check_size(nbytes: int) -> None:
    if nbytes > _MOST_BYTES:
        raise Error(f"The model would need {nbytes:,} bytes at this size. Check the inputs, or use smaller ones.")


class Arena:
    """The memory that segments take turns in. The bindings point into it, so they go when it moves."""

    def __init__(self, device: Device, free_spare: Callable[[], None] = lambda: None) -> None:
        """`free_spare` is called when the GPU is full, before one more try."""
        self._device, self._free_spare = device, free_spare
        self.blocks: list[Memory] = []
        self.bindings: OrderedDict[Hashable, Binding] = OrderedDict()  # The one used longest ago comes first.

    def reserve(self, nbytes: int) -> int:
        """Makes the arena at least this large, and gives its address."""
        held = self.blocks[0].nbytes if self.blocks else -1
        if nbytes > held:
            check_size(nbytes)
            self.bindings.clear()
            self.blocks.clear()  # Freed first, so that the old and the new need not fit together.
            try:
                self.blocks.append(self._device.allocate(max(nbytes, int(held * _GROWTH))))
            except Error:
                self._free_spare()
                self.blocks.append(self._device.allocate(nbytes))
        return self.blocks[0].address

    def allocate_apart(self, sizes: Sequence[int]) -> list[int]:
        """A block for each buffer, because a memory checker sees an overrun only at the end of an allocation."""
        check_size(sum(sizes))
        self.bindings.clear()
        self.blocks = [self._device.allocate(nbytes) for nbytes in sizes]
        return [block.address for block in self.blocks]
