"""Keeps other libraries' device arrays alive while the GPU reads them, which their allocators cannot know of."""

import threading
from collections import deque

from gpurt.device import Device, Event


class Loans:
    def __init__(self) -> None:
        self._held: deque[tuple[Event, object]] = deque()
        self._lock = threading.Lock()

    def hold(self, arrays: object, device: Device) -> None:
        """At least until the work now on the current stream is done."""
        event = device.new_event()
        event.record(device.arrays.current_stream())
        with self._lock:
            while self._held and self._held[0][0].done():
                self._held.popleft()
            self._held.append((event, arrays))
