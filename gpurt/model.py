"""From a model file to something to call: read, optimise, plan, load."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from gpurt import trt
from gpurt.backends import cpu, cuda, onnx_runtime
from gpurt.build import custom_ops as custom
from gpurt.build import pickling
from gpurt.build import settings as options
from gpurt.build.cache import GraphCache
from gpurt.build.settings import Settings
from gpurt.device import is_device_array
from gpurt.device.choosing import find_device
from gpurt.frontends import locate, read_located
from gpurt.graph.collector import no_full_collections
from gpurt.graph.facts import BFLOAT16, FLOAT16, facts
from gpurt.graph.quantization import count_gemms
from gpurt.graph.shapes.inference import declare_inputs
from gpurt.kernels_cuda.launch.site import Storage, Target
from gpurt.passes import for_own_kernels, optimize, reopen
from gpurt.passes.prepare.claim_custom_ops import claim_custom_ops
from gpurt.passes.prepare.normalize import open_declared_sizes
from gpurt.passes.prepare.restore_form import restore_form
from gpurt.passes.prepare.tie_sizes import part_sizes
from gpurt.plan import report
from gpurt.runtime.executors import CpuExecutor, Executor, GpuExecutor
from gpurt.runtime.inputs import Signature, host_array, require_device_type
from gpurt.runtime.loans import Loans
from gpurt.support import environment
from gpurt.support.calibration_table import Calibration
from gpurt.support.errors import Error
from gpurt.support.notices import say_once
from gpurt.support.specs import Spec

HALF_TYPES = {"fp16": FLOAT16, "bf16": BFLOAT16}


def load(
    path: str | os.PathLike[str],
    device: str = "auto",
    precision: str = "fp32",
    backend: str = "native",
    shapes: options.Shapes | None = None,
    *,
    strict_shapes: bool = False,
    cache_dir: str | os.PathLike[str] | None = None,
    keep_fp32: Collection[str] = (),
    calibration: Calibration | str | os.PathLike[str] | None = None,
) -> "Model":
    """Loads an ONNX or Paddle model, and compiles all that any input size will need.

    Args:
        path: A model file, its folder or prefix, or "hf://owner/name[/file]".
        device: "auto", "cpu", "cuda" or one such as "cuda:1". Only "auto" falls back to the CPU.
        precision: "fp32", "tf32", "fp16", "bf16" or "int8". Inputs and outputs keep the model's own types.
        backend: "native", "tensorrt" or "onnxruntime".
        shapes: A `Profile` of the shapes to expect, by input name; or a list of such dicts.
        strict_shapes: With TensorRT, raise for a shape outside every profile instead of using gpurt's own kernels.
        cache_dir: Where TensorRT's engines are kept, such as a folder that `gpurt export` wrote.
        keep_fp32: The names of layers that stay in float32 at any precision, such as `gpurt compare` finds.
        calibration: For "int8", what `gpurt.calibrate` gave, or its file. A model that has Q/DQ nodes needs none.
    """
    options.check_choices(precision, backend)
    profiles, table = options.as_profiles(shapes), options.as_calibration(calibration, precision)
    gpu = options.device_for(device, backend)
    tensorrt = trt.TensorRtOptions(strict_shapes=strict_shapes, cache_dir=cache_dir)
    kept = options.as_layer_names(keep_fp32)
    settings = Settings(gpu, precision, backend, profiles, fp32_layers=kept, calibration=table, tensorrt=tensorrt)
    program = locate(path)
    return load_file(program, lambda: read_located(program), settings)


@no_full_collections()
def load_file(program: Path, read: Callable[[], ir.Model], settings: Settings, parameters: str = "") -> "Model":
    """`read` reads the file `program`, with those of its weights: `parameters`, if the user named that."""
    is_cacheable = settings.gpu is not None and settings.backend == "native" and settings.calibration is None
    # A user's op may have been folded into the weights, and its code is in no key.
    if not is_cacheable or custom.op_types() or not environment.caches_graphs():
        return Model(read(), settings)
    precision = options.precision_used(settings)
    names = map(sorted, (settings.fp32_ops, settings.fp32_layers))
    cache = GraphCache(program, [precision, settings.fuses, *names, parameters and os.path.abspath(parameters)])
    if (entry := cache.find()) is not None:
        model = Model(entry.model, replace(settings, is_lowered=True), is_optimized=True)
        model._inputs, model._outputs = entry.inputs, entry.outputs
        return model
    model = Model(cache.read(read), settings)
    assert model._graph is not None
    cache.keep(model._graph, model.inputs, model.outputs)
    return model


def half_type_of(precision: str, *, for_gpu: bool) -> np.dtype | None:
    """What the layers compute in that are neither quantised nor kept in float32."""
    return HALF_TYPES.get("fp16" if precision == "int8" else precision) if for_gpu else None


def optimize_with(model: ir.Model, settings: Settings, precision: str, *, for_gpu: bool) -> ir.Graph:
    """`precision` is the one really used."""
    claim_custom_ops(model.graph)
    if settings.backend == "native":  # TensorRT itself takes sizes of one name to be equal.
        part_sizes(model)
    graph = optimize(
        model,
        for_gpu=for_gpu,
        half_type=None if settings.is_lowered else half_type_of(precision, for_gpu=for_gpu),
        fp32_ops=settings.fp32_ops,
        fp32_layers=settings.fp32_layers,
        fuses=settings.fuses,
        calibration=settings.calibration,
        reader="tensorrt" if settings.backend == "tensorrt" else "native",
    )
    if settings.fp32_layers and (lost := settings.fp32_layers - {node.name for node in graph.all_nodes()}):
        say_once(
            f"keep_fp32 names {sorted(lost)}, which were folded into other layers and take their precision. "
            "`gpurt inspect --layers` lists the layers that remain."
        )
    return graph


def declared_spec(value: ir.Value) -> Spec:
    dtype = value.dtype.numpy() if isinstance(value.type, ir.TensorType) and value.dtype else None
    sizes = (
        None if value.shape is None else [size if isinstance(size, int) else size.value or "?" for size in value.shape]
    )
    return Spec(value.name or "", dtype, None if sizes is None else tuple(sizes))


def inferred_spec(declared: Spec, value: ir.Value) -> Spec:
    """Exporters often record an output's sizes from one trace, so only the names of open ones are taken from them."""
    known = facts(value)
    if known.shape is None:
        return Spec(declared.name, declared.dtype if known.dtype is None else known.dtype, declared.shape)
    names = declared.shape if declared.shape and len(declared.shape) == len(known.shape) else ["?"] * len(known.shape)
    pairs = zip(known.shape, names, strict=True)
    shape = tuple(size if isinstance(size, int) else name if isinstance(name, str) else "?" for size, name in pairs)
    return Spec(declared.name, known.dtype, shape)


class Model:
    """A loaded model, made by `gpurt.load`. Any number of threads may call it at once."""

    def __init__(self, model: ir.Model, settings: Settings, *, is_optimized: bool = False) -> None:
        """Not for users: its arguments may change."""
        self._settings, self._gpu = settings, settings.gpu
        self._inputs = tuple(map(declared_spec, model.graph.inputs))
        self._outputs = tuple(map(declared_spec, model.graph.outputs))
        self._loans = Loans()
        if not settings.is_lowered:
            options.check_quantized(model, settings.precision, settings.calibration)
            options.check_layer_names(settings.fp32_layers, model)
        self._precision = options.precision_used(settings)
        self._graph: ir.Graph | None = None  # As optimised, for tracing and saving.
        if settings.backend == "onnxruntime":
            self._executor = self._use_onnx_runtime(model)
        else:
            self._executor = self._build(model, is_optimized=is_optimized)

    def _use_onnx_runtime(self, model: ir.Model) -> Executor:
        settings = self._settings
        if settings.calibration is not None:
            kept: dict[str, Any] = {"fp32_ops": settings.fp32_ops, "fp32_layers": settings.fp32_layers}
            optimize(model, for_gpu=False, calibration=settings.calibration, reader="file", **kept)
            restore_form(model, [spec.name for spec in self._outputs])
        open_declared_sizes(model)
        part_sizes(model)
        declare_inputs(model.graph)
        self._take_inputs_of(model.graph)
        return onnx_runtime.OnnxRuntimeExecutor(model, self._gpu, self._settings.threads, self._settings.fuses)

    def _take_inputs_of(self, graph: ir.Graph) -> None:
        self._signature = Signature(self._inputs, [facts(value).shape for value in graph.inputs])
        for profile in self._settings.profiles:
            self._signature.check_profile(profile)

    def _build(self, model: ir.Model, *, is_optimized: bool) -> Executor:
        settings, gpu = self._settings, self._gpu
        if gpu is None and settings.backend == "tensorrt":
            raise Error('TensorRT needs a GPU, but the CPU was asked for. Use device="cuda", or backend="native".')
        if is_optimized:
            graph = reopen(model, for_gpu=gpu is not None)
        else:
            graph = optimize_with(model, settings, self._precision, for_gpu=gpu is not None)
        self._graph = graph
        self._outputs = tuple(map(inferred_spec, self._outputs, graph.outputs))
        self._take_inputs_of(graph)
        if gpu is None:
            self._plan = cpu.make_plan(graph)
            return CpuExecutor(self._plan, settings.threads)
        target = Target.of(gpu, self._precision)
        self._plan = cuda.make_plan(graph, target, settings.storage)
        preferred, largest = (
            [report.input_sizes(self._plan, {name: pick(x) for name, x in each.items()}) for each in settings.profiles]
            for pick in (attrgetter("opt"), attrgetter("max"))
        )
        host_plan = partial(cpu.make_plan, graph)
        if settings.backend == "native":
            return GpuExecutor(self._plan, gpu, preferred[0] if preferred else {}, *largest, host_plan=host_plan)
        twin = for_own_kernels(graph)
        native_plan = self._plan if twin is None else cuda.make_plan(twin, target, settings.storage)
        native = GpuExecutor(native_plan, gpu, {}, host_plan=host_plan)
        tensorrt = replace(settings.tensorrt, excluded_ops=settings.tensorrt.excluded_ops | custom.op_types())
        return trt.make_executor(graph, gpu, target, settings.profiles, tensorrt, native, settings.storage)

    @property
    def inputs(self) -> Sequence[Spec]:
        """A `Spec` for each input, in order."""
        return self._inputs

    @property
    def outputs(self) -> Sequence[Spec]:
        """A `Spec` for each output, in order."""
        return self._outputs

    @property
    def device(self) -> str:
        """Where it runs: "cpu", or one such as "cuda:0"."""
        return "cpu" if self._gpu is None else f"cuda:{self._gpu.index}"

    @property
    def precision(self) -> str:
        """The precision really used. A CPU uses "fp32", and simulates "int8"."""
        return self._precision

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """Gives the output, or a tuple if there are several: NumPy arrays, or CuPy's if any input is on the GPU."""
        outputs = self._run(self._signature.arrange(inputs, named))
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """As a call, with inputs and outputs by name."""
        if not isinstance(inputs, Mapping):
            raise Error(
                f"run takes a dict of inputs by name, but was given a {type(inputs).__name__}. Or use model(x)."
            )
        outputs = self._run(self._signature.arrange((), inputs))
        return {spec.name: output for spec, output in zip(self._outputs, outputs, strict=True)}

    def explain(self) -> str:
        """Says what runs where, at which precision, and why anything is not in a kernel."""
        where = "cpu" if self._gpu is None else f"{self.device} ({self._gpu.name})"
        precision, asked = self._precision, self._settings.precision
        if precision != asked:
            precision += f" ({asked} was asked for, but this device and backend have no faster form of it)"
        elif precision == "int8" and self._graph is not None:
            quantized, total = count_gemms(self._graph)
            precision += f" ({quantized} of {total} convolutions and matrix products are quantised"
            precision += ". The CPU only simulates that, in float32, and gains no speed)" if self._gpu is None else ")"
        lines = [f"Device: {where}", f"Backend: {self._settings.backend}", f"Precision: {precision}"]
        lines += [f"Input {spec}" for spec in self._inputs] + [f"Output {spec}" for spec in self._outputs]
        return "\n".join([*lines, "", *self._executor.describe()])

    def __repr__(self) -> str:
        names = (", ".join(repr(spec.name) for spec in specs) for specs in (self._inputs, self._outputs))
        return "<gpurt.Model ({}) -> ({}) on {}, {}>".format(*names, self.device, self._precision)

    def __getstate__(self) -> dict[str, Any]:
        if self._graph is None:
            raise Error("A model in ONNX Runtime cannot be pickled. Pass its path, and load it in the other process.")
        return {
            "graph": pickling.pack(self._graph, self._outputs),
            "device": self.device,
            "settings": replace(self._settings, gpu=None, storage=Storage(), calibration=None, is_lowered=True),
            "specs": (self._inputs, self._outputs),
        }

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        settings = replace(state["settings"], gpu=find_device(state["device"]))
        Model.__init__(self, pickling.unpack(state["graph"]), settings)
        self._inputs, self._outputs = state["specs"]

    def _run(self, values: Sequence[Any], *, resident: bool = False) -> list[Any]:
        """`resident` is for a caller that keeps its arrays on the model's GPU: outputs stay there too."""
        if self._gpu is not None and values and all(map(self._gpu.arrays.is_ready, values, self._signature.dtypes)):
            self._signature.check_shapes([value.shape for value in values])
            return self._executor.run(values, on_device=True, in_place=resident)
        on_device = [type(value) is not np.ndarray and is_device_array(value) for value in values]
        if not any(on_device) and not resident:
            for value in values:
                if type(value) is not np.ndarray and hasattr(value, "_trace_model"):
                    return value._trace_model(self, values)
            return self._executor.run(self._checked(list(map(host_array, self._inputs, values))))
        if self._gpu is None:
            raise Error(
                f"The input {self._inputs[on_device.index(True)].name!r} is on a GPU, but the model is on the CPU. "
                'Load it with device="cuda", or copy the array to the host.'
            )
        arrays = self._gpu.arrays
        with self._gpu.activate():
            borrowed = [arrays.borrow(value) if flag else value for value, flag in zip(values, on_device, strict=True)]
            dense = [
                arrays.dense(value, require_device_type(spec, value.dtype)) if flag else host_array(spec, value)
                for spec, value, flag in zip(self._inputs, borrowed, on_device, strict=True)
            ]
            try:
                in_place = resident and all(a is b for a, b in zip(dense, borrowed, strict=True))
                return self._executor.run(self._checked(dense), on_device=True, in_place=in_place)
            finally:
                if any(view is not value for view, value in zip(borrowed, values, strict=True)):
                    self._loans.hold(borrowed, self._gpu)

    def _checked(self, arrays: list[Any]) -> list[Any]:
        self._signature.check_shapes([getattr(array, "shape", None) for array in arrays])
        return arrays
