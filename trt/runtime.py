"""Loaded engines, and the calls that queue them on a stream."""

from __future__ import annotations

import math
import threading
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpurt.device import Device
from gpurt.device.handles import ALIGNMENT
from gpurt.graph.facts import facts
from gpurt.support import environment
from gpurt.trt.cache import UserCache
from gpurt.trt.engines import Built
from gpurt.trt.library import Attempt, EngineError, Library, attempt
from gpurt.trt.lifetime import Owned
from gpurt.trt.ranges import Range

MOST_CAPTURED = 16  # Sizes of one engine. Each has an execution context, which holds memory of its own.
SCRATCH_ALIGNMENT = 512  # Tensors need only the arena's 256.


class LoadedEngine:
    """All methods must be called inside `with device.activate()`."""

    def __init__(self, library: Library, built: Built, device: Device) -> None:
        self._api, self._device = library.api, device
        self.profiles = built.profiles
        self.inputs, self.outputs = list(built.inputs), list(built.outputs)
        self._size_types = {name: facts(value).dtype for name, value in built.size_inputs.items()}
        # RTX swaps in kernels as it specialises them, so it is left to capture graphs of its own.
        self.joins_graphs = not library.is_rtx
        self._captured: weakref.WeakSet[_Context] = weakref.WeakSet()
        self._config: Owned | None = None
        self._compiled: Owned | None = None
        self._compiled_key = repr((built.key, device.name, device.capability))
        with attempt("load its engine") as step:
            runtime = Owned(library.start(library.api.Runtime), None, device)
            self._engine = Owned(runtime.handle.deserialize_cuda_engine(built.content), runtime, device)
            step.require(self._engine.handle is not None, "deserialize_cuda_engine")
            for name in (*self.inputs, *self.outputs, *self._size_types):
                on_host = self._engine.handle.get_tensor_location(name) == self._api.TensorLocation.HOST
                if on_host != (name in self._size_types):
                    raise step.failure(f"it expects {name} in the other of host and device memory")
            self.needed_bytes: int = self._engine.handle.device_memory_size_v2
            self.scratch_bytes = self.needed_bytes and self.needed_bytes + SCRATCH_ALIGNMENT - ALIGNMENT
            if library.is_rtx:
                self._configure_rtx(step)
            # RTX compiles as it makes a context, so all that a request needs are made now.
            self._contexts = [self._new_context(index, step) for index in range(len(self.profiles))]

    def bind(self, addresses: Sequence[int], shapes: Sequence[tuple[int, ...]], sizes: Sequence[Sequence[int]]) -> Call:
        named = dict(zip((*self.inputs, *self.outputs), shapes[:-1], strict=True))
        values = dict(zip(self._size_types, sizes, strict=True))
        index = self._nearest_profile({**named, **values})
        arrays = {name: np.array(numbers, self._size_types[name]) for name, numbers in values.items()}
        pointers = dict(zip(named, addresses[:-1], strict=True)) | {
            name: each.ctypes.data for name, each in arrays.items()
        }
        scratch = addresses[-1] + -addresses[-1] % SCRATCH_ALIGNMENT
        return Call(self, self._contexts[index], named, pointers, scratch, arrays)

    def private_context(self, profile: int) -> _Context | None:
        """Contexts may share a profile, and run at once, from TensorRT 10.0 on."""
        if not self.joins_graphs or len(self._captured) >= MOST_CAPTURED:
            return None
        try:
            with attempt("make a context") as step:
                context = self._new_context(profile, step, is_shared=False)
        except EngineError:
            return None
        self._captured.add(context)
        return context

    def save_compiled(self) -> None:
        """Keeps the kernels that RTX has compiled for this GPU, for the next load."""
        if self._compiled is not None and (content := self._compiled.handle.serialize()) is not None:
            UserCache.for_user("engines").write(self._compiled_key, bytes(content))

    def _configure_rtx(self, step: Attempt) -> None:
        api = self._api
        config = self._engine.handle.create_runtime_config()
        self._config = Owned(config, self._engine, self._device)
        step.require(config is not None, "create_runtime_config")
        config.set_execution_context_allocation_strategy(api.ExecutionContextAllocationStrategy.USER_MANAGED)
        # A new size runs at once on a general kernel, while its own is compiled in the background.
        config.dynamic_shapes_kernel_specialization_strategy = api.DynamicShapesKernelSpecializationStrategy.LAZY
        if environment.replays_cuda_graphs():
            config.cuda_graph_strategy = api.CudaGraphStrategy.WHOLE_GRAPH_CAPTURE
        compiled = config.create_runtime_cache()
        self._compiled = Owned(compiled, self._config, self._device)
        step.require(compiled is not None, "create_runtime_cache")
        saved = UserCache.for_user("engines").read(self._compiled_key)
        if saved is not None and not compiled.deserialize(saved):
            step.require(compiled.reset(), "reset")
        step.require(config.set_runtime_cache(compiled), "set_runtime_cache")

    def _new_context(self, profile: int, step: Attempt, *, is_shared: bool = True) -> _Context:
        how = self._api.ExecutionContextAllocationStrategy.USER_MANAGED if self._config is None else self._config.handle
        parent = self._compiled or self._engine
        context = _Context(self._engine.handle.create_execution_context(how), parent, profile, self._device, is_shared)
        step.require(context.handle is not None, "create_execution_context")
        stream = self._device.new_stream()
        is_set = context.handle.set_optimization_profile_async(profile, stream.handle)
        step.require(is_set, "set_optimization_profile_async")
        self._device.synchronize(stream.handle)
        return context

    def _nearest_profile(self, numbers: Mapping[str, Sequence[int]]) -> int:
        """Of those that hold the call, the one tuned for the most similar size."""

        def distance(ranges: Mapping[str, Range]) -> float:
            pairs = (pair for name, each in ranges.items() for pair in zip(numbers[name], each.opt, strict=True))
            return sum(abs(math.log((abs(a) + 1) / (abs(b) + 1))) for a, b in pairs)

        fitting = [
            (distance(ranges), index)
            for index, ranges in enumerate(self.profiles)
            if all(each.holds(numbers[name]) for name, each in ranges.items())
        ]
        if not fitting:
            raise EngineError(f"no profile of its engine holds {dict(numbers)}")
        return min(fitting)[1]


class _Context(Owned):
    """An execution context. It must never run twice at once, so one that callers share orders their work."""

    def __init__(self, handle: Any, parent: Owned, profile: int, device: Device, is_shared: bool) -> None:
        self.profile = profile
        self.lock = threading.Lock()
        self.last_use = device.new_event() if is_shared else None
        self.set_for: object = None  # The pointers of the call that it is set up for.
        self.sizes: object = None  # Which point into these.
        super().__init__(handle, parent, device, self.last_use)


@dataclass(frozen=True)
class Call:
    """An engine at one size, in one arena."""

    engine: LoadedEngine
    context: _Context
    shapes: Mapping[str, tuple[int, ...]]
    pointers: Mapping[str, int]
    scratch: int
    sizes: Mapping[str, np.ndarray]

    def enqueue(self, stream: int) -> None:
        context = self.context
        with context.lock, attempt("run its engine") as step:
            if context.last_use is not None:
                context.last_use.make_wait(stream)
            if context.set_for is not self.pointers:
                context.set_for, context.sizes = None, self.sizes
                self._set_up(context.handle, step)
                context.set_for = self.pointers
            step.require(context.handle.execute_async_v3(stream), "execute_async_v3")
            if context.last_use is not None:
                context.last_use.record(stream)

    def for_capture(self) -> Call | None:
        context = self.engine.private_context(self.context.profile)
        return None if context is None else replace(self, context=context)

    def _set_up(self, handle: Any, step: Attempt) -> None:
        for name in self.engine.inputs:
            step.require(handle.set_input_shape(name, self.shapes[name]), "set_input_shape")
        for name, pointer in self.pointers.items():
            step.require(handle.set_tensor_address(name, pointer), "set_tensor_address")
        step.require(not handle.infer_shapes(), "infer_shapes")
        for name in self.engine.outputs:  # A larger one than was planned for would overwrite its neighbours.
            if (found := tuple(handle.get_tensor_shape(name))) != self.shapes[name]:
                raise step.failure(f"it makes an output of shape {list(found)}, not {list(self.shapes[name])}")
        if self.engine.needed_bytes:
            handle.set_device_memory(self.scratch, self.engine.needed_bytes)
            # It returns nothing. After a refusal the engine would go on using the memory of an earlier call.
            step.require(not any("setDeviceMemory" in each for each in step.heard), "set_device_memory")
