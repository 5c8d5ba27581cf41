"""`gpurt.load`, and the model that it gives."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import onnx

from gpurt.build import self_check, storing
from gpurt.build.comparison.proof import proven
from gpurt.build.comparison.verdict import LOWER_PRECISIONS
from gpurt.build.loading import build
from gpurt.build.settings import KeepFp32, Shapes, as_state, choose_settings
from gpurt.build.stages import Built, ModelFiles
from gpurt.device import is_device_array
from gpurt.device.choosing import find_device
from gpurt.frontends import Imported, locate, read_bytes, read_file, read_proto
from gpurt.graph.quantization import count_gemms
from gpurt.graph.state import layout_of
from gpurt.kernels_cuda.launch.site import Target
from gpurt.passes.precision.lower_precision import describe_kept
from gpurt.runtime.executors import GpuExecutor
from gpurt.runtime.inputs import Signature, host_array, may_round_integers, require_device_type
from gpurt.runtime.loans import Loans
from gpurt.runtime.overflow_watch import OverflowWatch
from gpurt.runtime.pipelining import Finish, pipelined
from gpurt.runtime.staging import can_stage
from gpurt.runtime.state.keeper import Keeper, Program
from gpurt.runtime.transfers import to_numpy
from gpurt.support.calibration_table import Calibration
from gpurt.support.errors import Error
from gpurt.support.precision_choice import PrecisionChoice
from gpurt.support.specs import Spec
from gpurt.trt import TensorRtOptions


def load(
    path: str | os.PathLike[str] | bytes | onnx.ModelProto,
    device: str = "auto",
    precision: str = "fp32",
    backend: str = "native",
    shapes: Shapes | None = None,
    *,
    strict_shapes: bool = False,
    cache_dir: str | os.PathLike[str] | None = None,
    keep_fp32: KeepFp32 = (),
    calibration: Calibration | str | os.PathLike[str] | None = None,
    threads: int | None = None,
    samples: Any = None,
    tolerance: float | None = None,
    state: Mapping[str, str | None] | str | None = None,
) -> "Model":
    """Loads an ONNX or Paddle model, and compiles all that any input size will need.

    Args:
        path: A model file, its folder or prefix, "hf://owner/name[@revision][/file]", or an ONNX model in memory.
        device: "auto", "cpu", "cuda" or one such as "cuda:1". Only "auto" falls back to the CPU.
        precision: "fp32", "tf32", "fp16", "bf16" or "int8". Inputs and outputs keep the model's own types.
        backend: "native", "tensorrt" or "onnxruntime".
        shapes: A `Profile` of the shapes to expect, by input name; or a list of such dicts.
        strict_shapes: With TensorRT, raise for a shape outside every profile instead of using gpurt's own kernels.
        cache_dir: Where TensorRT's engines are kept, such as a folder that `gpurt export` wrote.
        keep_fp32: The names of layers that stay in float32 at any precision, or a `PrecisionChoice` or its file.
        calibration: For "int8", what `gpurt.calibrate` gave, or its file. A model that has Q/DQ nodes needs none.
        threads: The most CPU threads that a call may use. By default, as many as NumPy's BLAS has.
        samples: One call's inputs, or a list of those. Layers stay in float32 until the results match float32's.
        tolerance: The relative error that `samples` allows. By default, the precision's.
        state: For each input that a session is to feed, the output of the call before that feeds it, or None if it
            stays as first given. "auto" pairs them by their names. Call such a model through `model.session()`.
    """
    tensorrt = TensorRtOptions(strict_shapes=strict_shapes, cache_dir=cache_dir)
    request = as_state(state, backend)
    settings = choose_settings(
        device,
        precision,
        backend,
        shapes,
        keep_fp32=keep_fp32,
        calibration=calibration,
        threads=threads,
        tensorrt=tensorrt,
    )
    if samples is not None:
        settings = proven(partial(_read, path), settings, samples, tolerance)
    elif tolerance is not None:
        raise Error("A tolerance is measured on `samples`, but none were given. Give some, or leave it out.")
    built = build(_source(path), replace(settings, state=request))
    if request is None or built.lowered is None or (layout := layout_of(built.lowered.graph)) is None:
        return Model(built)
    if not layout.has_first_branch:
        return StatefulModel(built)
    for_first_call = replace(settings, state=replace(request, later=layout))
    return StatefulModel(built, build(_source(path), for_first_call, beside=built))


def _source(given: str | os.PathLike[str] | bytes | onnx.ModelProto) -> ModelFiles | Imported:
    if isinstance(given, bytes | bytearray | memoryview):
        return read_bytes(bytes(given))
    return read_proto(given) if isinstance(given, onnx.ModelProto) else ModelFiles(locate(given))


def _read(given: str | os.PathLike[str] | bytes | onnx.ModelProto) -> Imported:
    source = _source(given)
    return source if isinstance(source, Imported) else read_file(source.program)


def _device_type(spec: Spec, array: Any) -> np.dtype:
    dtype = require_device_type(spec, array.dtype)
    if may_round_integers(array.dtype, dtype):  # Only the values can tell, so this rare call waits for them.
        host_array(spec, to_numpy(array))
    return dtype


def _bare(outputs: Sequence[Any]) -> Any:
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


class Model:
    """A loaded model, made by `gpurt.load`. Any number of threads may call it at once."""

    def __init__(self, built: Built) -> None:
        """Not for users: its arguments may change."""
        self._settings, self._gpu = built.settings, built.settings.gpu
        self._inputs, self._outputs, self._signature = built.inputs, built.outputs, built.signature
        self._lowered, self._plan, self._executor = built.lowered, built.plan, built.executor
        self._metadata, self._loans = built.metadata, Loans()
        is_lowered = self._settings.device is not None and self.precision in LOWER_PRECISIONS
        self._watch = OverflowWatch(self._outputs, self.precision, self._gpu) if is_lowered else None

    @property
    def inputs(self) -> Sequence[Spec]:
        """A `Spec` for each input, in order."""
        return self._inputs

    @property
    def outputs(self) -> Sequence[Spec]:
        """A `Spec` for each output, in order."""
        return self._outputs

    @property
    def metadata(self) -> Mapping[str, str]:
        """The properties that an ONNX file's author stored in it, such as a detector's class names."""
        return dict(self._metadata)

    @property
    def device(self) -> str:
        """Where it runs: "cpu", or one such as "cuda:0"."""
        return "cpu" if self._gpu is None else f"cuda:{self._gpu.index}"

    @property
    def precision(self) -> str:
        """The precision really used. A CPU uses "fp32", and simulates "int8"."""
        return self._settings.precision_used

    @property
    def precision_choice(self) -> PrecisionChoice | None:
        """What `samples` found, or the choice that `keep_fp32` was given."""
        return self._settings.choice

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """Gives the output, or a tuple if there are several: NumPy arrays, or CuPy's if any input is on the GPU."""
        return _bare(self._run(self._signature.arrange(inputs, named)))

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """As a call, with inputs and outputs by name."""
        if not isinstance(inputs, Mapping):
            raise Error(
                f"run takes a dict of inputs by name, but was given a {type(inputs).__name__}. Or use model(x)."
            )
        return self._by_name(self._run(self._signature.arrange((), inputs)))

    def map(self, inputs: Iterable[Any]) -> Iterator[Any]:
        """Runs each item, and yields the results in order. On a GPU, one item's copies overlap another's kernels.

        An item is one array, a tuple of arrays as for a call, or a dict as for `run`.
        """
        if isinstance(inputs, Mapping | str | bytes) or not (
            isinstance(inputs, Iterable) or hasattr(inputs, "__getitem__")
        ):
            raise Error(
                f"map takes an iterable with an item for each call, but was given a {type(inputs).__name__}. "
                "Put it in a list, or use model(x)."
            )
        return pipelined(self._start, iter(inputs), ahead=int(isinstance(self._executor, GpuExecutor)))

    def session(self, initial: Mapping[str, Any] | None = None, *, capacity: int = 2048) -> "Session":
        """Starts a sequence of calls that pass their state on, for a model that was loaded with `state`.

        Args:
            initial: Arrays to start from, by input name. Otherwise a cache starts empty, and other state as zeros.
            capacity: The most that a cache may grow to, such as a count of tokens. Its memory is taken at once.
        """
        raise Error('This model has no state, so it needs no session. Call it, or load it with state="auto".')

    def release_memory(self) -> int:
        """Gives back the memory that calls have taken, such as for one outsize input. Returns the GPU's bytes freed.

        The weights stay, and later calls take what they need again. A call that is running keeps its own.
        """
        return self._executor.shrink()

    def explain(self) -> str:
        """Says what runs where, at which precision, and why anything is not in a kernel."""
        where = "cpu" if self._gpu is None else f"{self.device} ({self._gpu.name})"
        precision, asked = self.precision, self._settings.precision
        if precision != asked:
            precision += f" ({asked} was asked for, but this device and backend have no faster form of it)"
        elif precision == "int8" and self._lowered is not None:
            quantized, total = count_gemms(self._lowered.graph)
            precision += f" ({quantized} of {total} convolutions and matrix products are quantised"
            precision += ". The CPU only simulates that, in float32, and gains no speed)" if self._gpu is None else ")"
        lines = [f"Device: {where}", f"Backend: {self._settings.backend}", f"Precision: {precision}"]
        if (gpu := self._settings.gpu_to_check) is not None and self._plan is not None:
            possible = Target.of(gpu, self.precision).fast_paths
            lines += self_check.verdict_on(gpu).describe(possible, self._plan.fast_paths)
        if (choice := self.precision_choice) is not None:
            lines.append(
                f"On {choice.samples} sample(s), {choice.precision} with {len(choice.layers)} layer(s) kept in float32 "
                f"has an error of {choice.error:.2g}, within {choice.tolerance:g}"
            )
        lines += describe_kept(self._lowered.graph) if self._lowered is not None else ()
        lines += [f"Input {spec}" for spec in self._inputs] + [f"Output {spec}" for spec in self._outputs]
        return "\n".join([*lines, "", *self._executor.describe()])

    def __repr__(self) -> str:
        names = (", ".join(repr(spec.name) for spec in specs) for specs in (self._inputs, self._outputs))
        return "<gpurt.Model ({}) -> ({}) on {}, {}>".format(*names, self.device, self.precision)

    def __getstate__(self) -> dict[str, Any]:
        if self._lowered is None:
            raise Error("A model in ONNX Runtime cannot be pickled. Pass its path, and load it in the other process.")
        settings = replace(self._settings, device=None, calibration=None)  # The graph has its ranges already.
        return {"lowered": storing.to_bytes(self._lowered), "device": self.device, "settings": settings}

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        settings = replace(state["settings"], device=find_device(state["device"]))
        Model.__init__(self, build(storing.from_bytes(state["lowered"]), settings))

    def _by_name(self, outputs: Sequence[Any]) -> dict[str, Any]:
        return {spec.name: output for spec, output in zip(self._outputs, outputs, strict=True)}

    def _start(self, item: Any) -> Finish:
        deliver: Callable[[Sequence[Any]], Any]
        if isinstance(item, Mapping):
            values, deliver = self._signature.arrange((), item), self._by_name
        else:
            values, deliver = self._signature.arrange(item if isinstance(item, tuple) else (item,), {}), _bare
        is_on_host = not any(is_device_array(value) or hasattr(value, "_trace_model") for value in values)
        if isinstance(self._executor, GpuExecutor) and is_on_host:
            values = self._checked(list(map(host_array, self._inputs, values)))
            if can_stage(values):
                finish = self._executor.start(values)
                return lambda: deliver(self._watched(values, finish()))
        return partial(deliver, self._run(values))

    def _execute(self, inputs: Sequence[Any], *, on_device: bool = False, in_place: bool = False) -> list[Any]:
        return self._watched(inputs, self._executor.run(inputs, on_device=on_device, in_place=in_place), on_device)

    def _watched(self, inputs: Sequence[Any], outputs: list[Any], on_device: bool = False) -> list[Any]:
        if self._watch is not None:
            self._watch.see(inputs, outputs, on_device=on_device)
        return outputs

    def _run(self, values: Sequence[Any], *, resident: bool = False) -> list[Any]:
        """`resident` is for a caller that keeps its arrays on the model's GPU: outputs stay there too."""
        if self._gpu is not None and values and all(map(self._gpu.arrays.is_ready, values, self._signature.dtypes)):
            self._signature.check_shapes([value.shape for value in values])
            return self._execute(values, on_device=True, in_place=resident)
        on_device = [type(value) is not np.ndarray and is_device_array(value) for value in values]
        if not any(on_device) and not resident:
            for value in values:
                if type(value) is not np.ndarray and hasattr(value, "_trace_model"):
                    return value._trace_model(self, values)
            return self._execute(self._checked(list(map(host_array, self._inputs, values))))
        if self._gpu is None:
            raise Error(
                f"The input {self._inputs[on_device.index(True)].name!r} is on a GPU, but the model is on the CPU. "
                'Load it with device="cuda", or copy the array to the host.'
            )
        arrays = self._gpu.arrays
        with self._gpu.activate():
            borrowed = [arrays.borrow(value) if flag else value for value, flag in zip(values, on_device, strict=True)]
            dense = [
                arrays.dense(value, _device_type(spec, value)) if flag else host_array(spec, value)
                for spec, value, flag in zip(self._inputs, borrowed, on_device, strict=True)
            ]
            try:
                in_place = resident and all(a is b for a, b in zip(dense, borrowed, strict=True))
                return self._execute(self._checked(dense), on_device=True, in_place=in_place)
            finally:
                if any(view is not value for view, value in zip(borrowed, values, strict=True)):
                    self._loans.hold(borrowed, self._gpu)
                    arrays.give_back(values)

    def _checked(self, arrays: list[Any]) -> list[Any]:
        self._signature.check_shapes([getattr(array, "shape", None) for array in arrays])
        return arrays


class StatefulModel(Model):
    """Only its sessions run it. A merged decoder has a second build, for the first call."""

    def __init__(self, later: Built, first: Built | None = None) -> None:
        super().__init__(later)
        self._builds = [later] if first is None else [later, first]
        self._programs = [Program(each.lowered.graph, each.executor) for each in self._builds if each.lowered]
        layout = self._programs[0].layout
        self._inputs, self._outputs = layout.inputs, later.outputs[: len(layout.outputs)]

    def session(self, initial: Mapping[str, Any] | None = None, *, capacity: int = 2048) -> "Session":
        if not isinstance(initial, Mapping | None):
            raise Error(f"Expected `initial` as a dict of arrays by input name, but found a {type(initial).__name__}.")
        arrays = {name: to_numpy(x) if is_device_array(x) else x for name, x in (initial or {}).items()}
        return Session(self._builds, Keeper(self._programs, self._gpu, arrays, capacity))

    def release_memory(self) -> int:
        return sum(each.executor.shrink() for each in self._builds)

    def explain(self) -> str:
        lines = [super().explain(), "", *self._programs[0].describe()]
        for first in self._builds[1:]:
            lines += ["", "A session's first call makes the state:", *first.executor.describe()]
        return "\n".join(lines)

    def _refuse(self, *_arguments: Any, **_options: Any) -> Any:
        raise Error("This model was loaded with `state`, so it runs only in a session. Call model.session() first.")

    __call__ = run = map = _run = _refuse

    def __getstate__(self) -> dict[str, Any]:
        raise Error("A model with `state` cannot be pickled. Pass its path, and load it in the other process.")


class Session:
    """Calls that pass their state on, made by `Model.session`. A call that fails leaves the state as it was."""

    def __init__(self, builds: Sequence[Built], keeper: Keeper) -> None:
        """Not for users: its arguments may change."""
        self._keeper, self._lock = keeper, threading.Lock()
        self._names = [spec.name for spec in keeper.layout.inputs]
        self._models = []
        for built, program in zip(builds, keeper.programs, strict=True):
            inputs, outputs = built.inputs[: program.given], built.outputs[: len(keeper.layout.outputs)]
            signature, executor = Signature(inputs, program.shapes[: program.given]), keeper.executor(program)
            self._models.append(
                Model(replace(built, inputs=inputs, outputs=outputs, signature=signature, executor=executor))
            )

    @property
    def length(self) -> int:
        """How far its cache has grown, such as the tokens that it has seen."""
        return self._keeper.length

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """As a model's call, without the inputs and outputs that are state."""
        by_position = dict(zip(self._names, inputs, strict=False))
        if len(inputs) > len(self._names) or by_position.keys() & named.keys():
            raise Error(f"Expected each of the inputs {self._names} once, but was given more. Leave out the state.")
        return _bare(list(self.run(by_position | named).values()))

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """As a call, with inputs and outputs by name. One that only the first call reads may be left out later."""
        with self._lock:
            model = self._models[self._keeper.turn]
            if isinstance(inputs, Mapping) and len(model.inputs) < len(self._names):
                unread = set(self._names) - {spec.name for spec in model.inputs}
                inputs = {name: value for name, value in inputs.items() if name not in unread}
            return model.run(inputs)

    def state(self) -> dict[str, np.ndarray]:
        """A copy of the state on the host, as `initial` takes it. Before any call it has only what was given."""
        with self._lock:
            return self._keeper.copy()

    def reset(self) -> None:
        """Goes back to how it started, for the next sequence."""
        with self._lock:
            self._keeper.reset()

    def __getstate__(self) -> dict[str, Any]:
        raise Error("A session cannot be pickled. Pickle session.state(), and start another with it as `initial`.")
