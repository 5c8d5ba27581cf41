"""Runs segments of kernel launches. A segment is a function that describes itself, at one size, to a `Schedule`."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...device.device import open_device
from ...device.handles import Graph, Memory, aligned
from ...device.source import KernelSource
from ...support import environment
from ...support.errors import Error

_MOST_SCHEDULES = 256
_MOST_BYTES = 1 << 48
_GROWTH = 1.1  # So that sizes which creep upwards do not each free the arena and its graphs.


@dataclass(frozen=True)
class InArena:
    """A buffer's bytes, counted from the start of the arena, whose address is known only once its size is."""

    start: int
    end: int

    def __add__(self, nbytes: int) -> "InArena":
        return InArena(self.start + nbytes, self.end)


class Schedule:
    """One segment at one size. `weight`, `workspace` and `fault` hold addresses."""

    def __init__(self, weight: Mapping[int, int], workspace: Sequence[int], fault: Sequence[int]) -> None:
        self.weight, self.workspace, self.fault = weight, workspace, fault
        self.arena_bytes = 0
        self.inputs: list[tuple[InArena | int, str, tuple[int, ...]]] = []
        self.outputs: list[tuple[InArena | int, str, tuple[int, ...]]] = []
        self.launches: list[tuple[int, tuple[int, int, int], int, int, Any]] = []
        self.graph: Graph | None = None

    def require(self, holds: int, need: str) -> None:
        if not holds:
            raise Error(f"The model cannot run at this size: {need}. Pad or resize the inputs.")

    def buffer(self, nbytes: int, *below: InArena) -> InArena:
        """It starts where those below it end. Buffers that are never alive together may overlap."""
        start = max((each.end for each in below), default=0)
        placed = InArena(start, start + aligned(nbytes))
        self.arena_bytes = max(self.arena_bytes, placed.end)
        return placed

    def input(self, place: InArena | int, dtype: str, shape: tuple[int, ...]) -> None:
        self.inputs.append((place, dtype, shape))

    def output(self, place: InArena | int, dtype: str, shape: tuple[int, ...]) -> None:
        self.outputs.append((place, dtype, shape))

    def launch(
        self, kernel: int, grid: tuple[int, int, int], threads: int, shared: int, words: Sequence[Any], when: int = 1
    ) -> None:
        if when and all(grid):
            self.launches.append((kernel, grid, threads, shared, words))


class Gpu:
    """A model's kernels and weights on the first visible GPU. Threads take turns."""

    def __init__(
        self,
        kernels: Sequence[tuple[KernelSource, int]],
        weights: Mapping[int, np.ndarray],
        workspace_bytes: Sequence[int],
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
        self._schedules: OrderedDict[tuple[Any, ...], Schedule] = OrderedDict()
        self._replays = environment.replays_cuda_graphs()
        self._arena: Memory | None = None
        self._faults = faults
        with device.activate():
            self._kernels = device.load_kernels([source for source, _ in kernels])
            for kernel, (_, shared_bytes) in zip(self._kernels, kernels, strict=True):
                kernel.reserve_shared(shared_bytes)
            self._stream = device.new_stream()
            sizes = [*(array.nbytes for array in weights.values()), *workspace_bytes]
            self._lasting = device.allocate(sum(map(aligned, sizes)))
            addresses = _one_after_another(self._lasting.address, sizes)
            self._weights = {index: next(addresses) for index in weights}
            self._workspace = list(addresses)
            device.zero(self._lasting.address, self._lasting.nbytes, self._stream.handle)
            for index, array in weights.items():
                device.upload(self._weights[index], array.ctypes.data, array.nbytes, self._stream.handle)
            self._pinned = device.allocate_pinned(4 * len(faults))
            self._flags = self._pinned.bytes.view(np.int32)
            self._flags[:] = 0
            device.synchronize(self._stream.handle)

    def run(self, segment: Callable[..., None], sizes: tuple[int, ...], *inputs: np.ndarray) -> list[np.ndarray]:
        device, stream = self._device, self._stream.handle
        with self._lock, device.activate():
            schedule = self._schedule(segment, sizes)
            dense = [np.asarray(array, order="C") for array in inputs]
            for (place, dtype, shape), array in zip(schedule.inputs, dense, strict=True):
                if array.shape != shape or array.dtype != dtype:
                    raise Error(
                        f"A value was expected as {dtype} {list(shape)}, but came as {array.dtype} "
                        f"{list(array.shape)}. Check the model, or export it with --device cpu."
                    )
                device.upload(self._address(place), array.ctypes.data, array.nbytes, stream)
            if schedule.graph is None:
                self._launch(schedule)
            else:
                schedule.graph.launch(stream)
            results = [np.empty(shape, dtype) for _, dtype, shape in schedule.outputs]
            for (place, _, _), array in zip(schedule.outputs, results, strict=True):
                device.download(array.ctypes.data, self._address(place), array.nbytes, stream)
            device.synchronize(stream)
            if self._flags.any():
                message = self._faults[int(self._flags.argmax())]
                self._flags[:] = 0
                raise Error(f"{message}. Check the values of the inputs.")
            return results

    def _schedule(self, segment: Callable[..., None], sizes: tuple[int, ...]) -> Schedule:
        """A size that comes back is captured as a CUDA graph."""
        key = (segment, *sizes)
        if (known := self._schedules.get(key)) is not None:
            self._schedules.move_to_end(key)
            if known.graph is None and self._replays and len(known.launches) > 1:
                known.graph = self._device.capture(self._stream.handle, lambda: self._launch(known))
            return known
        flags = [self._pinned.address + 4 * index for index in range(len(self._faults))]
        schedule = Schedule(self._weights, self._workspace, flags)
        segment(schedule, *sizes)
        self._reserve(schedule.arena_bytes)
        try:
            schedule.launches = [
                (kernel, grid, threads, shared, np.array([self._address(word) for word in words], np.int64))
                for kernel, grid, threads, shared, words in schedule.launches
            ]
        except OverflowError as error:
            raise Error("A size that follows from the inputs does not fit in 64 bits. Check their values.") from error
        self._schedules[key] = schedule
        if len(self._schedules) > _MOST_SCHEDULES:
            self._schedules.popitem(last=False)
        return schedule

    def _reserve(self, nbytes: int) -> None:
        if nbytes > _MOST_BYTES:
            raise Error(f"The model would need {nbytes:,} bytes at this size. Check the inputs, or use smaller ones.")
        held = -1 if self._arena is None else self._arena.nbytes
        if nbytes > held:
            self._schedules.clear()
            self._arena = None  # Freed first, so that the two need not fit together.
            self._arena = self._device.allocate(max(nbytes, int(held * _GROWTH)))

    def _address(self, word: InArena | int) -> int:
        assert self._arena is not None
        return self._arena.address + word.start if isinstance(word, InArena) else word

    def _launch(self, schedule: Schedule) -> None:
        launch, stream = self._device.launch, self._stream.handle
        for kernel, grid, threads, shared, words in schedule.launches:
            launch(self._kernels[kernel], grid, threads, shared, words.ctypes.data, words.nbytes, stream)


def _one_after_another(address: int, sizes: Sequence[int]) -> Iterator[int]:
    for nbytes in sizes:
        yield address
        address += aligned(nbytes)
