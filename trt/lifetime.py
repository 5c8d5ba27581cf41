"""TensorRT's objects must be destroyed before those that they were made from. Python promises no such order."""

import weakref
from typing import Any

from gpurt.device import Device, Event, driver


class Owned:
    """The only reference to one of TensorRT's objects. It keeps `parent`'s alive until its own is destroyed."""

    def __init__(self, handle: Any, parent: "Owned | None", device: Device, last_use: Event | None = None) -> None:
        self._box = [handle]
        # The finaliser's arguments are reachable, so not even a cycle's collection can take the parent first.
        weakref.finalize(self, _destroy, self._box, parent, device, last_use)

    @property
    def handle(self) -> Any:
        return self._box[0]


def _destroy(box: list[Any], parent: Owned | None, device: Device, last_use: Event | None) -> None:
    if not driver.forked:
        with device.activate(), driver.beside_captures():
            try:
                if last_use is not None:
                    last_use.synchronize()
            finally:
                box.clear()
