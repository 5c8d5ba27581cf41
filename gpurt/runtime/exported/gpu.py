"""Runs a package's segments on the core. Each is a function that describes itself, at one size, to a `Schedule`."""

import math
import threading
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ...device.dependent import DependentLauncher, PlainLauncher, has_dependent_launch
from ...device.device import open_device
from ...device.handles import Kernel, aligned
from ...device.source import KernelSource
from ...support.errors import Error
from ..core.binding import WORD_BYTES, Binding, Place, as_words
from ..core.context import CoreContext
from ..core.memory import Arena, upload_together


class Schedule:
    """One segment at one size. `weight`, `workspace` and `fault` hold addresses."""

    def __init__(self, context: CoreContext, weight: Sequence[int]) -> None:
        self.weight, self.workspace, self.fault = weight, context.workspace_addresses, context.faults.addresses
        self.start = context.arena.reserve(0)
        self.ends: list[int] = []  # Of each buffer in the arena.
        self._inputs: list[Place] = []
        self._names: list[str] = []
        self._outputs: list[Place] = []
        self._words: list[int] = []
        self._launches: list[tuple[int, tuple[int, int, int], int, int, int, int]] = []

    @staticmethod
    def require(holds: int, need: str) -> None:
        if not holds:
            raise Error(f"The model cannot run at this size: {need}. Pad or resize the inputs.")

    def buffer(self, nbytes: int, below: Sequence[int]) -> int:
        """It starts where the buffers of those numbers end. Buffers that are never alive together may overlap."""
        address = max((self.ends[index] for index in below), default=self.start)
        self.ends.append(address + aligned(nbytes))
        return address

    def input(self, address: int, dtype: np.dtype, shape: tuple[int, ...], name: str) -> None:
        self._inputs.append(Place(address, shape, dtype, math.prod(shape) * dtype.itemsize))
        self._names.append(name)

    def output(self, address: int, dtype: np.dtype, shape: tuple[int, ...]) -> None:
        self._outputs.append(Place(address, shape, dtype, math.prod(shape) * dtype.itemsize))

    def launch(
        self, kernel: int, grid: tuple[int, int, int], threads: int, shared: int, words: Sequence[int], when: int = 1
    ) -> None:
        if when and all(grid):
            self._launches.append((kernel, grid, threads, shared, len(self._words), len(words)))
            self._words += words

    def bind(self, kernels: Sequence[Kernel]) -> Binding:
        words = as_words(self._words)
        address = words.ctypes.data
        launches = [
            (kernels[kernel], grid, threads, shared, address + first * WORD_BYTES, count * WORD_BYTES)
            for kernel, grid, threads, shared, first, count in self._launches
        ]
        return Binding(words, launches, self._inputs, self._outputs, self._names, may_fault=bool(self.fault))


class Gpu:
    """A model's kernels and weights on the first visible GPU. Threads take turns."""

    require = staticmethod(Schedule.require)

    def __init__(
        self,
        kernels: Sequence[tuple[KernelSource, int]],
        weights: Sequence[np.ndarray],
        workspace_sizes: Sequence[int],
        faults: Sequence[str],
        capability: tuple[int, int],
    ) -> None:
        """Each kernel comes with the most shared memory that a launch gives it."""
        self._device = device = open_device(0)
        if device.capability < capability:
            raise Error(
                f"This package needs compute capability {capability[0]}.{capability[1]} or later, but {device.name} "
                f"has {device.capability[0]}.{device.capability[1]}. Use a newer GPU, or export with --device cpu."
            )
        self._lock = threading.Lock()
        with device.activate():
            self._kernels = device.load_kernels([source for source, _ in kernels])
            for kernel, (_, shared_bytes) in zip(self._kernels, kernels, strict=True):
                kernel.reserve_shared(shared_bytes)
            self._weights, self._weight_addresses = upload_together(device, weights)
            launcher = (DependentLauncher if has_dependent_launch(device) else PlainLauncher)(device)
            self._context = CoreContext(device, launcher, Arena(device), workspace_sizes, faults)

    def run(self, segment: Callable[..., None], sizes: tuple[int, ...], *inputs: np.ndarray) -> list[np.ndarray]:
        context = self._context
        with self._lock, self._device.activate():
            binding = context.prepare((segment, *sizes), partial(self._bind, segment, sizes), inputs)
            context.launch(binding)
            if not binding.outputs:
                context.wait()  # Its kernels may still report bad data.
            return list(map(context.download, binding.outputs))

    def _bind(self, segment: Callable[..., None], sizes: tuple[int, ...]) -> Binding:
        schedule = Schedule(self._context, self._weight_addresses)
        segment(schedule, *sizes)
        if self._context.arena.reserve(max(schedule.ends, default=0) - schedule.start) != schedule.start:
            return self._bind(segment, sizes)  # The arena had to grow, and moved.
        return schedule.bind(self._kernels)
