"""Runs segments on a stream. It remembers the sizes used last, and replays one that comes back as a CUDA graph."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial

import numpy as np

from ...device.dependent import PlainLauncher
from ...device.device import CaptureInvalidatedError, Device
from ...support import environment
from ...support.errors import Error
from .binding import Binding, Place
from .faults import FaultFlags
from .memory import Arena, allocate_together

MOST_BINDINGS = 256
MOST_JOINED_BYTES = 512 << 10
_LONGEST_BACKOFF = 1024  # In calls.


class CoreContext:
    """Every method must be called inside `with device.activate()`, and all work goes to `stream`."""

    def __init__(
        self,
        device: Device,
        launcher: PlainLauncher,
        arena: Arena,
        workspace_sizes: Sequence[int],
        faults: Sequence[str],
    ) -> None:
        self._device, self._launch_all, self.arena = device, launcher.launch_all, arena
        self._own_stream = device.new_stream()
        self.stream = self._own_stream.handle
        self._replays = environment.replays_cuda_graphs()
        self._workspace, self.workspace_addresses = allocate_together(device, workspace_sizes)
        device.zero(self._workspace.address, self._workspace.nbytes, self.stream)
        self.faults = FaultFlags(device, faults)
        self._may_have_faulted = False
        self._joined = np.empty(MOST_JOINED_BYTES, np.uint8)
        self._joined_address = self._joined.ctypes.data

    def find(self, key: Hashable, bind: Callable[[], Binding]) -> Binding:
        bindings = self.arena.bindings
        binding = bindings.get(key)
        if binding is None:
            binding = bindings[key] = bind()
            if len(bindings) > MOST_BINDINGS:
                bindings.popitem(last=False)
        else:
            bindings.move_to_end(key)
            binding.is_new = False
        return binding

    def prepare(self, key: Hashable, bind: Callable[[], Binding], inputs: Sequence[Place | np.ndarray]) -> Binding:
        """Finds the binding for `key`, or makes it, and puts the inputs in their places."""
        binding = self.find(key, bind)
        for name, place, value in zip(binding.input_names, binding.inputs, inputs, strict=True):
            if value.shape != place.shape or value.dtype != place.dtype:
                raise Error(
                    f"The value {name!r} was expected as {place.dtype} {list(place.shape)}, but came as "
                    f'{value.dtype} {list(value.shape)}. Check the model, or use device="cpu".'
                )
        if len(inputs) < 2 or not self._upload_together(binding.inputs, inputs):
            for place, value in zip(binding.inputs, inputs, strict=True):
                if not isinstance(value, Place) or value.address != place.address:
                    self.write(place.address, value)
        self._may_have_faulted |= binding.may_fault
        return binding

    def _upload_together(self, places: Sequence[Place], inputs: Sequence[Place | np.ndarray]) -> bool:
        """Small arrays go in one copy. Between segments the arena is free, so it may cover what lies between them."""
        start = min([place.address for place in places])
        nbytes = max([place.address + place.nbytes for place in places]) - start
        if nbytes > MOST_JOINED_BYTES or len(self.arena.blocks) != 1 or any(isinstance(x, Place) for x in inputs):
            return False
        for place, value in zip(places, inputs, strict=True):
            np.ndarray(place.shape, place.dtype, self._joined, place.address - start)[...] = value
        self._device.upload(start, self._joined_address, nbytes, self.stream)
        return True

    def launch(self, binding: Binding) -> None:
        if binding.graph is None and len(binding.launches) > 1 and self._is_due_for_capture(binding):
            self._capture(binding, partial(self._launch_all, binding.launches))
        if binding.graph is None:
            self._launch_all(binding.launches, self.stream)
        else:
            binding.graph.launch(self.stream)

    def _is_due_for_capture(self, binding: Binding) -> bool:
        if binding.calls_before_capture:
            binding.calls_before_capture -= 1
            return False
        return self._replays and not binding.is_new

    def _capture(self, binding: Binding, record: Callable[[int], None]) -> None:
        """Another thread can invalidate it. The binding then has no graph, and waits longer after each such try."""
        private = self._own_stream.handle  # The caller's stream may be the default one, which cannot be captured.
        try:
            binding.graph = self._device.capture(private, partial(record, private))
        except CaptureInvalidatedError:
            binding.calls_before_capture = min(2**binding.invalidated_captures, _LONGEST_BACKOFF) - 1
            binding.invalidated_captures += 1

    def write(self, address: int, value: Place | np.ndarray) -> None:
        if isinstance(value, Place):
            self._device.copy(address, value.address, value.nbytes, self.stream)
        else:
            dense = np.ascontiguousarray(value)
            self._device.upload(address, dense.ctypes.data, dense.nbytes, self.stream)

    def download(self, place: Place) -> np.ndarray:
        array = np.empty(place.shape, place.dtype)
        self._device.download(array.ctypes.data, place.address, place.nbytes, self.stream)
        self.wait()
        return array

    def wait(self) -> None:
        self._device.synchronize(self.stream)
        if self._may_have_faulted:
            self._may_have_faulted = False
            self.faults.check()
