"""Paddle's `Predictor`: handles of its own, over a model that its clones share."""

import contextlib
import copy
import threading
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpurt.build.settings import HALF_TYPES
from gpurt.device import is_device_array
from gpurt.graph.facts import FLOAT32
from gpurt.inference.building import build_model
from gpurt.inference.config import Config
from gpurt.inference.enums import DataType
from gpurt.inference.memory import GpuMemory
from gpurt.inference.sharing import Turns, in_turn
from gpurt.inference.tensor import Tensor, open_sizes_as_minus_one
from gpurt.support.errors import Error
from gpurt.support.specs import Spec
from gpurt.trt.shape_ranges import RangeRecorder

Hook = Callable[[str, str, Any], None]


class _Shared:
    """What a predictor and its clones have in common. The last to go writes the collected ranges and calibration."""

    def __init__(self, config: Config) -> None:
        choices = copy.deepcopy(config._choices)
        self.model, self.calibrator = build_model(choices)
        if self.calibrator is not None:
            weakref.finalize(self, self.calibrator.write)
        self.io_type = HALF_TYPES.get(self.model.precision) if choices.low_precision_io else None
        self.recorder = RangeRecorder(choices.shape_range_path) if choices.collects_shapes else None
        if self.recorder is not None:
            weakref.finalize(self, self.recorder.write)


class Predictor:
    """Threads that share one take turns. Give each a `clone`, so that they run at once and have their own handles."""

    def __init__(self, config: Config) -> None:
        if not isinstance(config, Config):
            raise Error(f"Expected a gpurt.inference.Config, but found {type(config).__name__}. Wrap the path in one.")
        self._start(_Shared(config), config._stream)

    def _start(self, shared: _Shared, stream: Any) -> None:
        self._shared, self._model, self._stream = shared, shared.model, stream
        self._memory = None if self._model._gpu is None else GpuMemory(self._model._gpu, stream)
        self._turns = Turns()

        def handle(spec: Spec, is_input: bool) -> Tensor:
            if shared.io_type is not None and spec.dtype == FLOAT32:
                spec = replace(spec, dtype=shared.io_type)
            return Tensor(spec, self._memory, self._turns, is_input=is_input)

        self._inputs = {spec.name: handle(spec, True) for spec in self._model.inputs}
        self._outputs = {spec.name: handle(spec, False) for spec in self._model.outputs}
        self._input_hooks: list[Hook] = []
        self._output_hooks: list[Hook] = []

    def get_input_names(self) -> list[str]:
        """In the model's order."""
        return list(self._inputs)

    def get_output_names(self) -> list[str]:
        """In the model's order."""
        return [spec.name for spec in self._model.outputs]

    def get_input_handle(self, name: str) -> Tensor:
        """The same handle each time."""
        return _named(self._inputs, name, "input")

    def get_output_handle(self, name: str) -> Tensor:
        """The same handle each time. It may be taken before a run."""
        return _named(self._outputs, name, "output")

    def get_input_tensor_shape(self) -> dict[str, list[int]]:
        """The declared shapes by name, with -1 for open sizes."""
        return {spec.name: open_sizes_as_minus_one(spec) for spec in self._model.inputs}

    def get_input_types(self) -> dict[str, DataType]:
        """The element types by name."""
        return {name: handle.type() for name, handle in self._inputs.items()}

    @in_turn
    def run(self, inputs: Sequence[Any] | None = None) -> list[Any] | None:
        """Runs on the handles' data. Given arrays, it runs on those, and gives arrays of the same kind."""
        if inputs is None:
            self.zero_copy_run()
            return None
        if not isinstance(inputs, list | tuple) or len(inputs) != len(self._inputs):
            found = len(inputs) if isinstance(inputs, list | tuple) else f"a {type(inputs).__name__}"
            raise Error(f"Expected a list with an array for each of {self.get_input_names()}, but found {found}.")
        for handle, array in zip(self._inputs.values(), inputs, strict=True):
            if self._memory is None or is_device_array(array):
                handle.share_external_data(array)
            else:
                handle.copy_from_cpu(array)
        self.zero_copy_run()
        outputs = [self._outputs[name] for name in self.get_output_names()]
        stays = self._memory is None or any(map(is_device_array, inputs))
        return [handle.data() if stays else handle.copy_to_cpu() for handle in outputs]

    @in_turn
    def zero_copy_run(self) -> bool:
        """Runs on the handles' data. A run that fails leaves the outputs unset, never stale."""
        owners = {threading.current_thread()}
        for handle in self._inputs.values():
            handle._require_own()
        for handle in self._inputs.values():  # One thread may set the inputs and read the outputs of another's run.
            owners.update(handle._ownership.owners if handle._is_fresh else ())
            handle._is_fresh = False
        for handle in self._outputs.values():
            handle._hold(None)
            handle._ownership.pass_to(owners)
        arrays = [handle._present() for handle in self._inputs.values()]
        _call_hooks(self._input_hooks, "feed", self._inputs)
        with contextlib.nullcontext() if self._memory is None else self._memory.active():
            results = self._model._run(arrays, resident=self._memory is not None)
            if self._memory is not None:
                self._memory.device.arrays.give_back(
                    each._lender for each in self._inputs.values() if each._is_borrowed
                )
            for spec, result in zip(self._model.outputs, results, strict=True):
                handle = self._outputs[spec.name]
                handle._hold(result if handle._spec.dtype == spec.dtype else result.astype(handle._spec.dtype))
            if self._shared.calibrator is not None:
                self._shared.calibrator.record(arrays)
        if self._shared.recorder is not None:
            self._shared.recorder.record({name: tuple(handle.shape()) for name, handle in self._inputs.items()})
        _call_hooks(self._output_hooks, "fetch", self._outputs)
        return True

    def clone(self, stream: Any = None) -> "Predictor":
        """A predictor with its own handles over the same weights. It outlives this one, and may have its own stream."""
        twin = Predictor.__new__(Predictor)
        twin._start(self._shared, self._stream if stream is None else stream)
        return twin

    @in_turn
    def try_shrink_memory(self) -> int:
        """Gives back all memory but that of weights, inputs and outputs, and says how many bytes that was."""
        for handle in self._inputs.values():
            handle._shrink()
        return self._shrink_model() + (0 if self._memory is None else self._memory.release())

    @in_turn
    def clear_intermediate_tensor(self) -> None:
        """Gives back the memory of the tensors inside the model."""
        self._shrink_model()

    def _shrink_model(self) -> int:
        if self._model._settings.backend == "onnxruntime" and self._memory is None:
            for handle in self._outputs.values():  # Its outputs lie in its arena, and would keep that from shrinking.
                handle._hold(copy.copy(handle._array))
        return self._model._executor.shrink()

    def register_input_hook(self, hook: Hook) -> None:
        """Calls `hook("feed", name, array)` for the model's inputs. Inner ops are fused, and show none."""
        self._input_hooks.append(hook)

    def register_output_hook(self, hook: Hook) -> None:
        """Calls `hook("fetch", name, array)` for the model's outputs."""
        self._output_hooks.append(hook)

    def explain(self) -> str:
        """What runs where, as `gpurt.Model.explain` says it."""
        return self._model.explain()


def _named(handles: dict[str, Tensor], name: str, kind: str) -> Tensor:
    if not isinstance(name, str) or name not in handles:
        raise Error(f"No {kind} is named {name!r}. Use one of {list(handles)}.")
    return handles[name]


def _call_hooks(hooks: list[Hook], op_type: str, handles: dict[str, Tensor]) -> None:
    for hook in hooks:
        for name, handle in handles.items():
            hook(op_type, name, handle.data())


def create_predictor(config: Config) -> Predictor:
    """Loads the model, and compiles all that any input size will need."""
    return Predictor(config)


class PredictorPool:
    """A predictor and its clones."""

    def __init__(self, config: Config, size: int = 1) -> None:
        if not isinstance(size, int | np.integer) or size < 1:
            raise Error(f"Expected a pool of 1 or more predictors, but found {size!r}.")
        first = Predictor(config)
        self._predictors = [first, *(first.clone() for _ in range(1, size))]

    def retrieve(self, index: int) -> Predictor:
        """The predictor at that index."""
        if not isinstance(index, int | np.integer) or not 0 <= index < len(self._predictors):
            raise Error(f"Expected an index from 0 to {len(self._predictors) - 1}, but found {index!r}.")
        return self._predictors[index]

    def retrive(self, index: int) -> Predictor:
        """Paddle 2's spelling of `retrieve`."""
        return self.retrieve(index)
