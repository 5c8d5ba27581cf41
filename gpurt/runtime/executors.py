"""A call from checked inputs to outputs that the caller owns, on the CPU or on a GPU."""

import contextlib
import queue
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np

from gpurt.device import Device
from gpurt.device.driver import beside_captures
from gpurt.device.handles import ALIGNMENT
from gpurt.graph.dims import Symbol
from gpurt.graph.shapes.assumptions import UnplannedSizeError
from gpurt.plan.report import describe_steps
from gpurt.plan.steps import Plan
from gpurt.plan.symbols import Sizes
from gpurt.runtime.context import Context
from gpurt.runtime.interpreter import Interpreter
from gpurt.runtime.loaded import Binders, LoadedPlan, make_binders
from gpurt.runtime.outputs import owned
from gpurt.runtime.pipelining import Finish
from gpurt.runtime.replay import find_replay
from gpurt.runtime.staging import can_stage
from gpurt.runtime.values import DeviceValue

MOST_CONTEXTS = 4  # Each has its own arena. Further callers wait for one.


class Executor(Protocol):
    def run(self, inputs: Sequence[Any], *, on_device: bool = False, in_place: bool = False) -> list[Any]:
        """With `on_device`, the inputs that are not NumPy's are dense CuPy arrays, and so are all the outputs.

        With `in_place`, the caller will pass the same arrays again, so kernels read them where they lie.
        """

    def shrink(self) -> int:
        """Gives back the memory that only calls need, and says how many bytes that was."""

    def describe(self) -> Iterable[str]:
        """Lines for `explain()`."""


class GpuExecutor:
    def __init__(
        self,
        plan: Plan,
        device: Device,
        preferred: Mapping[Symbol, int],
        *largest: Sizes,
        host_plan: Callable[[], Plan] | None = None,
        binders: Binders | None = None,
    ) -> None:
        """`host_plan` gives a plan that assumes nothing of sizes, for those that `plan` was not made for."""
        self._plan, self._device, self._host_plan = plan, device, host_plan
        self._interpreter = Interpreter(plan)
        self.loaded = LoadedPlan(plan, device, make_binders(plan, preferred) if binders is None else binders)
        self._replay = find_replay(plan, self.loaded.binders)
        self._permits: queue.SimpleQueue[int] = queue.SimpleQueue()  # A Semaphore, being Python, is much slower.
        for permit in range(MOST_CONTEXTS):
            self._permits.put(permit)
        self._reserved = max(
            (
                binder.arena_bytes(sizes)
                for sizes in largest
                for binder in self.loaded.binders.values()
                if sizes.keys() >= set(binder.symbols)
            ),
            default=0,
        )
        with device.activate():
            self._idle = [self._new_context()]

    def _new_context(self) -> Context:
        context = Context(self.loaded)
        context.arena.reserve(self._reserved)
        return context

    def shrink(self) -> int:
        """Contexts in use stay. Later calls start from an empty arena, whatever the profiles say."""
        self._reserved = freed = 0
        with contextlib.suppress(IndexError):
            while True:
                freed += self._idle.pop().nbytes
        return freed

    def describe(self) -> Iterable[str]:
        return describe_steps(self._plan)

    def run(self, inputs: Sequence[Any], *, on_device: bool = False, in_place: bool = False) -> list[Any]:
        permit = self._permits.get()
        try:
            # A call that is alone has nothing to overlap, and the driver's own staging is as good.
            if not on_device and self._permits.qsize() < MOST_CONTEXTS - 1 and can_stage(inputs):
                return self.start(inputs)()
            with self._device.activate():
                return self._run_in_a_context(inputs, on_device, in_place)
        finally:
            self._permits.put(permit)

    def start(self, inputs: Sequence[np.ndarray]) -> Finish:
        """Queues a call from host to host, for inputs that `can_stage`. The caller may then change them.

        It takes no permit: a caller that stops before it finishes the call must not hold up the others.
        """
        with self._device.activate():
            context = self._take_context()
            try:
                context.begin(None)
                staged = context.uploads.arrays_like(inputs)
                for pinned, array in zip(staged, inputs, strict=True):
                    np.copyto(pinned, array)
                results = self._interpret(staged, context)
                arriving = self._queue_downloads(results, context)
                ready = owned([None if index in arriving else each for index, each in enumerate(results)], staged)
            except BaseException:
                self._finish(context, [], {})
                raise
        return partial(self._finish, context, ready, arriving)

    def _queue_downloads(self, results: Sequence[Any], context: Context) -> dict[int, np.ndarray]:
        places = {index: each for index, each in enumerate(results) if isinstance(each, DeviceValue)}
        if not can_stage(sources := list(places.values())):
            return {}
        staged = context.downloads.arrays_like(sources)
        for pinned, place in zip(staged, sources, strict=True):
            self._device.download(pinned.ctypes.data, place.address, place.nbytes, context.stream)
        return dict(zip(places, staged, strict=True))

    def _finish(self, context: Context, ready: list[Any], arriving: Mapping[int, np.ndarray]) -> list[Any]:
        # The collector may close an abandoned `map` in the middle of another call's capture.
        with self._device.activate(), beside_captures():
            try:
                context.wait()
                return [arriving[index].copy() if index in arriving else each for index, each in enumerate(ready)]
            finally:
                context.end()
                if len(self._idle) < MOST_CONTEXTS:
                    self._idle.append(context)

    def _take_context(self) -> Context:
        try:
            return self._idle.pop()
        except IndexError:
            return self._new_context()

    def _run_in_a_context(self, inputs: Sequence[Any], on_device: bool, in_place: bool) -> list[Any]:
        context = self._take_context()
        try:
            context.begin(self._device.arrays.current_stream() if on_device else None)
            try:
                if not on_device:
                    return owned(self._interpret(inputs, context), inputs)
                if self._replay and not self._interpreter.is_observed() and all(map(self._device.arrays.owns, inputs)):
                    outputs = context.replay(self._replay, inputs, in_place=in_place)
                    if outputs is not None:
                        return outputs
                return self._run_on_device(context, inputs, in_place)
            finally:
                context.end()
        finally:
            self._idle.append(context)

    def _interpret(self, inputs: Sequence[Any], context: Context) -> list[Any]:
        try:
            return self._interpreter.run(inputs, {}, context)
        except UnplannedSizeError:
            if self._host_plan is None:
                raise
        arrays = [np.asarray(each) if isinstance(each, DeviceValue) else each for each in inputs]
        return Interpreter(self._host_plan()).run(arrays, {}, None)

    def _run_on_device(self, context: Context, inputs: Sequence[Any], in_place: bool) -> list[Any]:
        arrays = self._device.arrays

        def as_value(array: Any) -> DeviceValue:
            address = arrays.address(array)
            stays = in_place and address % ALIGNMENT == 0
            return DeviceValue(address, array.shape, array.dtype, context.download, array, stays)

        values = [as_value(each) if arrays.owns(each) else each for each in inputs]

        def deliver(result: Any) -> Any:
            if result is None or isinstance(result, list):
                return result and [deliver(item) for item in result]
            if result.dtype.kind in "OSUT":
                return result.copy()
            array = arrays.empty(result.shape, result.dtype)
            context.write(arrays.address(array), result)
            return array

        outputs = [deliver(result) for result in self._interpret(values, context)]
        if any(isinstance(each, np.ndarray) for each in inputs):
            context.wait()  # An array in pinned memory is read only when the stream gets to it.
        return outputs
