"""The state that one call on a GPU has to itself: stream, arena, workspace, bindings and graphs."""

import weakref
from collections import OrderedDict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from gpurt.device import Graph, Memory
from gpurt.device.dependent import DependentLauncher, PlainLauncher
from gpurt.plan.arena import ALIGNMENT
from gpurt.plan.steps import Segment, Task
from gpurt.plan.symbols import Sizes
from gpurt.plan.tensors import Buffer, Lifetime
from gpurt.runtime.binding import Binder, Binding
from gpurt.runtime.lanes import Lanes
from gpurt.runtime.loaded import LoadedPlan, pack
from gpurt.runtime.observer import Observer
from gpurt.runtime.replay import Replay
from gpurt.runtime.values import BlockPool, DeviceValue
from gpurt.support import environment
from gpurt.support.errors import Error

MOST_BINDINGS = 256
_DEFAULT_STREAMS = (0, 1, 2)  # The null stream, and CUDA's handles for the legacy and the per-thread one.
_GROWTH = 1.1  # So that sizes which creep upwards do not each free the arena and its graphs.


class Context:
    """Every method must be called inside `with device.activate()`, and all work goes to `stream`."""

    def __init__(self, loaded: LoadedPlan) -> None:
        self._loaded = loaded
        self._device = device = loaded.device
        self._own_stream = device.new_stream()
        self._last_use = device.new_event()
        self.stream = self._own_stream.handle
        self._replays = environment.replays_cuda_graphs()
        self._separates_buffers = environment.separates_buffers()
        self._arena: list[Memory] = []
        self._bindings: OrderedDict[tuple[Any, ...], Binding] = OrderedDict()
        self._blocks = BlockPool(device)
        self._in_arena: list[weakref.ref[DeviceValue]] = []
        self._may_have_faulted = False
        launcher = DependentLauncher(device) if loaded.launches_dependently else PlainLauncher(device)
        self._launch = launcher.launch_all
        has_branches = any(binder.turns for binder in loaded.binders.values())
        self._lanes = Lanes(device, launcher) if has_branches else None

        offsets, total = pack(loaded.buffers(Lifetime.CONTEXT))
        self._workspace = device.allocate(total)
        device.zero(self._workspace.address, total, self.stream)
        self._last_use.record(self.stream)
        self._addresses = loaded.addresses | {each: self._workspace.address + at for each, at in offsets.items()}
        self._faults: list[Buffer] = loaded.buffers(Lifetime.FAULT)
        if self._faults:
            self._pinned = device.allocate_pinned(4 * len(self._faults))
            self._flags = self._pinned.bytes.view(np.int32)
            self._flags[:] = 0
            self._addresses |= {each: self._pinned.address + 4 * index for index, each in enumerate(self._faults)}

    @property
    def nbytes(self) -> int:
        return sum(memory.nbytes for memory in (self._workspace, *self._arena)) + self._blocks.nbytes

    def begin(self, stream: int | None) -> None:
        """Starts a call on the caller's stream, or else on the context's own, after the previous call's work."""
        self.stream = self._own_stream.handle if stream is None else stream
        self._last_use.make_wait(self.stream)

    def end(self) -> None:
        """Must follow each `begin`. It waits only if a kernel may have met bad data."""
        self._in_arena.clear()
        self._last_use.record(self.stream)
        if self._may_have_faulted:
            self.wait()

    def wait(self) -> None:
        self._device.synchronize(self.stream)
        if self._may_have_faulted:
            self._may_have_faulted = False
            if self._flags.any():
                message = self._faults[self._flags.argmax()].message
                self._flags[:] = 0
                raise Error(f"{message}. Check the values of the inputs.")

    def download(self, value: DeviceValue) -> np.ndarray:
        array = np.empty(value.shape, value.dtype)
        self._device.download(array.ctypes.data, value.address, value.nbytes, self.stream)
        self.wait()
        return array

    def write(self, address: int, value: DeviceValue | np.ndarray) -> None:
        if isinstance(value, DeviceValue):
            self._device.copy(address, value.address, value.nbytes, self.stream)
        else:
            dense = np.ascontiguousarray(value)
            self._device.upload(address, dense.ctypes.data, dense.nbytes, self.stream)

    def run(
        self,
        segment: Segment,
        sizes: Sizes,
        inputs: Sequence[DeviceValue | np.ndarray],
        observer: Observer | None = None,
    ) -> list[DeviceValue]:
        """The results stay in the arena until the next segment needs it."""
        if self._in_arena:
            self._vacate_arena()
        binder = self._loaded.binders[segment]
        fixed = tuple([value.address if isinstance(value, DeviceValue) and value.in_place else 0 for value in inputs])
        key = (binder, fixed, *[sizes[symbol] for symbol in binder.symbols])
        binding = self._bindings.get(key)
        is_new = binding is None
        if binding is None:
            binding = self._bind(binder, sizes, fixed, key)
        else:
            self._bindings.move_to_end(key)
            wants_graph = binding.graph is None and self._replays and observer is None
            if wants_graph and len(binding.launches) > 1 and not binding.engines:
                binding.graph = self._capture(binder, binding, sizes)
        for index, (place, value) in enumerate(zip(binding.inputs, inputs, strict=True)):
            if value.shape != place.shape or value.dtype != place.dtype:
                raise Error(
                    f"The value {list(segment.inputs)[index].name!r} was expected as {place.dtype} {list(place.shape)},"
                    f' but came as {value.dtype} {list(value.shape)}. Check the model, or use device="cpu".'
                )
            if not fixed[index]:
                self.write(place.address, value)
        self._may_have_faulted |= bool(binder.faults)
        if observer is not None:
            self._run_observed(observer, binder, binding, sizes)
        elif binding.graph is not None:
            binding.graph.launch(self.stream)
        elif binding.engines:
            self._run_with_engines(binding, captures=self._replays and binding.may_capture and not is_new)
        else:
            self._launch(binding.launches, self.stream)
        results = [DeviceValue(place.address, place.shape, place.dtype, self.download) for place in binding.outputs]
        self._in_arena = [weakref.ref(result) for result in results]
        return results

    def replay(self, replay: Replay, inputs: Sequence[Any], *, in_place: bool) -> list[Any] | None:
        """A whole call, from dense CuPy arrays of the right types to new ones. None if it has no graph yet."""
        binder, arrays, copy, stream = replay.binder, self._device.arrays, self._device.copy, self.stream
        addresses = [arrays.address(inputs[position]) for position in replay.inputs]
        fixed = tuple([0 if each % ALIGNMENT else each for each in addresses]) if in_place else (0,) * len(addresses)
        key = (binder, fixed, *[inputs[position].shape[axis] for position, axis in replay.sizes])
        binding = self._bindings.get(key)
        if binding is None or binding.graph is None:
            return None
        self._bindings.move_to_end(key)
        for place, position, address, stays in zip(binding.inputs, replay.inputs, addresses, fixed, strict=True):
            if inputs[position].shape != place.shape:
                return None  # `run` says what is wrong.
            if not stays:
                copy(place.address, address, place.nbytes, stream)
        self._may_have_faulted = bool(binder.faults)
        binding.graph.launch(stream)
        outputs = []
        for position in replay.outputs:
            place = binding.outputs[position]
            outputs.append(array := arrays.empty(place.shape, place.dtype))
            copy(arrays.address(array), place.address, place.nbytes, stream)
        return outputs

    def reserve(self, nbytes: int) -> int:
        """Makes the arena at least this large, and gives its address."""
        held = self._arena[0].nbytes if self._arena else -1
        if nbytes > held:
            self._bindings.clear()
            self._arena.clear()
            try:
                self._arena.append(self._device.allocate(max(nbytes, int(held * _GROWTH))))
            except Error:
                self._blocks.clear()
                self._arena.append(self._device.allocate(nbytes))
        return self._arena[0].address

    def _capture(self, binder: Binder, binding: Binding, sizes: Sizes) -> Graph:
        private = self._own_stream.handle  # The caller's stream may be the default one, which cannot be captured.
        if self._lanes is None or not binder.turns:
            return self._device.capture(private, partial(self._launch, binding.launches, private))
        runs = binder.runs(binder.numbers(sizes))
        return self._device.capture(private, partial(self._lanes.record, binder.turns, binding.launches, runs, private))

    def _run_with_engines(self, binding: Binding, *, captures: bool) -> None:
        """An engine must have run at a size before it can be captured, so the graph is for later calls."""
        private = self._own_stream.handle
        if captures:
            binding.may_capture = False
            twins = [(position, twin) for position, engine in binding.engines if (twin := engine.for_capture())]
            if captures := len(twins) == len(binding.engines):
                binding.engines = twins
        self._off_default_streams(partial(self._launch_with_engines, binding))
        if captures:
            with suppress(Error):  # Only trying tells whether an engine allows it.
                binding.graph = self._device.capture(private, lambda: self._launch_with_engines(binding, private))

    def _run_observed(self, observer: Observer, binder: Binder, binding: Binding, sizes: Sizes) -> None:
        segment = binder.segment
        launches = compress(segment.launches, binder.runs(binder.numbers(sizes)))
        work: list[tuple[Task, Callable[[int], None]]] = [
            (launch.task, partial(self._device.launch, *bound))
            for launch, bound in zip(launches, binding.launches, strict=True)
        ]
        for call, (position, engine) in reversed(list(zip(segment.engine_calls, binding.engines, strict=True))):
            work.insert(position, (call.task, engine.enqueue))

        def run(stream: int) -> None:
            tasks: dict[Task, list[Callable[[], None]]] = {}  # A task's launches follow one another.
            for task, enqueue in work:
                tasks.setdefault(task, []).append(partial(enqueue, stream))
            observer.run_segment(list(tasks.items()), sizes, stream)

        self._off_default_streams(run)

    def _off_default_streams(self, run: Callable[[int], None]) -> None:
        """On those, TensorRT waits for the whole GPU."""
        if self.stream not in _DEFAULT_STREAMS:
            run(self.stream)
            return
        private = self._own_stream.handle
        self._order(self.stream, private)
        try:
            run(private)
        finally:
            self._order(private, self.stream)

    def _order(self, earlier: int, later: int) -> None:
        self._last_use.record(earlier)
        self._last_use.make_wait(later)

    def _launch_with_engines(self, binding: Binding, stream: int) -> None:
        done = 0
        for position, engine in (*binding.engines, (len(binding.launches), None)):
            self._launch(binding.launches[done:position], stream)
            if engine is not None:
                engine.enqueue(stream)
            done = position

    def _bind(self, binder: Binder, sizes: Sizes, fixed: Sequence[int], key: tuple[Any, ...]) -> Binding:
        numbers = binder.numbers(sizes)
        offsets, total = binder.offsets(numbers)
        if self._separates_buffers:  # A memory checker sees an overrun only at the end of an allocation.
            self._bindings.clear()
            self._arena = [self._device.allocate(nbytes) for nbytes in binder.buffer_sizes(numbers)]
            addresses = [memory.address for memory in self._arena]
        else:
            start = self.reserve(total)
            addresses = [start + offset for offset in offsets]
        for tensor, address in zip(binder.segment.inputs.values(), fixed, strict=True):
            if address:
                addresses[binder.arena_buffers.index(tensor.buffer)] = address
        addresses += [self._addresses[buffer] for buffer in binder.lasting_buffers]
        binding = self._bindings[key] = binder.bind(numbers, addresses, self._loaded.kernels[binder.segment])
        if len(self._bindings) > MOST_BINDINGS:
            self._bindings.popitem(last=False)
        return binding

    def _vacate_arena(self) -> None:
        for reference in self._in_arena:
            if (value := reference()) is not None and value.nbytes:
                address = self._blocks.take_for(value)
                self.write(address, value)
                value.address = address
        self._in_arena = []
