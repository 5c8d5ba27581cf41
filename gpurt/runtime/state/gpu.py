"""A session's state in GPU memory of its own, where kernels read it and append to it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpurt.device import Device, Memory
from gpurt.graph.caches import STORED_CACHE, changes_state
from gpurt.plan.steps import HostStep, Plan
from gpurt.runtime.context import Context
from gpurt.runtime.core.memory import check_size
from gpurt.runtime.executors import Executor, GpuExecutor
from gpurt.runtime.loaded import Binders
from gpurt.runtime.values import BlockPool, DeviceValue
from gpurt.support.errors import Error


@dataclass(eq=False)
class Held:
    """A dense tensor."""

    shape: tuple[int, ...]
    dtype: np.dtype
    address: int = 0
    memory: Memory | None = None  # Unless it is a pool's.

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class DeviceMemory:
    """Calls may borrow different streams, so an event orders each after the one before."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._blocks = BlockPool(device)  # For carried values, which so take turns in two blocks.
        with device.activate():
            self._stream, self._last_use = device.new_stream(), device.new_event()
            self._last_use.record(self._stream.handle)

    def reserve(self, shape: tuple[int, ...], dtype: np.dtype) -> Held:
        held = Held(shape, dtype)
        if held.nbytes:
            check_size(held.nbytes)
            with self._device.activate():
                held.memory = self._device.allocate(held.nbytes)
            held.address = held.memory.address
        return held

    def upload(self, array: np.ndarray) -> Held:
        held, dense = self.reserve(array.shape, array.dtype), np.ascontiguousarray(array)
        with self._device.activate():
            self._device.upload(held.address, dense.ctypes.data, held.nbytes, self._stream.handle)
            self._device.synchronize(self._stream.handle)
        return held

    def download(self, held: Held) -> np.ndarray:
        array = np.empty(held.shape, held.dtype)
        with self._device.activate():
            self._last_use.make_wait(self._stream.handle)
            self._device.download(array.ctypes.data, held.address, held.nbytes, self._stream.handle)
            self._device.synchronize(self._stream.handle)
        return array

    def run(
        self, executor: Executor, given: Sequence[Any], held: Sequence[Held], carried: int, on_device: bool
    ) -> list[Any]:
        """The last `carried` results stay in this memory."""
        call = _Call(self, held, carried, [])
        return [*executor.run([*given, call], on_device=on_device), *call.kept]

    def interpret(self, call: "_Call", run: Any, given: Sequence[Any], context: Context) -> list[Any]:
        self._last_use.make_wait(context.stream)
        try:
            held = [DeviceValue(x.address, x.shape, x.dtype, context.download, in_place=True) for x in call.held]
            results = run([*given, *held], {}, context)
            shown = len(results) - call.carried
            for result in results[shown:]:
                call.kept.append(kept := Held(result.shape, result.dtype))
                if kept.nbytes:
                    kept.address = self._blocks.take_for(kept)
                    context.write(kept.address, result)
            return results[:shown]
        finally:
            self._last_use.record(context.stream)


@dataclass(frozen=True)
class _Call:
    memory: DeviceMemory
    held: Sequence[Held]
    carried: int
    kept: list[Held]


class StatefulGpuExecutor(GpuExecutor):
    """A call's last input stands for all the state. It never falls back to NumPy, which would append to a copy."""

    def __init__(self, plan: Plan, device: Device, binders: Binders) -> None:
        for step in plan.walk():
            if isinstance(step, HostStep) and (changes_state(step.node) or step.node.op_type == STORED_CACHE):
                raise Error(
                    f"The cache of node {step.node.name!r} cannot stay on the GPU, because {step.reason}. "
                    'Load the model without `state`, or with device="cpu".'
                )
        super().__init__(plan, device, {}, binders=binders)

    def _interpret(self, inputs: Sequence[Any], context: Context) -> list[Any]:
        *given, call = inputs
        return call.memory.interpret(call, self._interpreter.run, given, context)
