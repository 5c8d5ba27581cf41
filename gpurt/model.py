"""From a model file to something to call: read, optimise, plan, load."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from gpurt import options
from gpurt.backends import cpu, cuda
from gpurt.device import Device, is_device_array
from gpurt.errors import Error
from gpurt.frontends import read_model
from gpurt.graph.facts import BFLOAT16, FLOAT16, facts
from gpurt.inputs import Signature, host_array, require_device_type
from gpurt.kernels_cuda.site import Target
from gpurt.passes import optimize
from gpurt.plan import report
from gpurt.plan.executors import CpuExecutor, Executor, GpuExecutor
from gpurt.plan.loans import Loans
from gpurt.specs import Profile, Spec

_HALF_TYPES = {"fp16": FLOAT16, "bf16": BFLOAT16}


def load(
    path: str | os.PathLike[str],
    device: str = "auto",
    precision: str = "fp32",
    backend: str = "native",
    shapes: Mapping[str, Profile] | None = None,
) -> "Model":
    """Loads an ONNX or Paddle model, and compiles all that any input size will need.

    Args:
        path: A model file, its folder or prefix, or "hf://owner/name[/file]".
        device: "auto", "cpu", "cuda" or one such as "cuda:1". Only "auto" falls back to the CPU.
        precision: "fp32", "tf32", "fp16" or "bf16". Inputs and outputs keep the model's own types.
        backend: "native".
        shapes: The shapes to expect for some inputs, by name.
    """
    options.check_choices(precision, backend)
    gpu = options.find_device(device)
    return Model(read_model(path), gpu, precision, {} if shapes is None else shapes)


def _declared(value: ir.Value) -> Spec:
    dtype = value.dtype.numpy() if isinstance(value.type, ir.TensorType) and value.dtype else None
    sizes = (
        None if value.shape is None else [size if isinstance(size, int) else size.value or "?" for size in value.shape]
    )
    return Spec(value.name or "", dtype, None if sizes is None else tuple(sizes))


def _inferred(declared: Spec, value: ir.Value) -> Spec:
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

    def __init__(self, model: ir.Model, gpu: Device | None, precision: str, profiles: Mapping[str, Profile]) -> None:
        self._gpu, self._asked_precision = gpu, precision
        self._precision = options.precision_used(precision, gpu)
        self._inputs = tuple(map(_declared, model.graph.inputs))
        declared_outputs = list(map(_declared, model.graph.outputs))
        graph = optimize(model, for_gpu=gpu is not None, half_type=_HALF_TYPES.get(self._precision))
        self._outputs = tuple(map(_inferred, declared_outputs, graph.outputs))
        self._signature = Signature(self._inputs, [facts(value).shape for value in graph.inputs])
        self._signature.check_profiles(profiles)
        self._loans = Loans()
        self._executor: Executor
        if gpu is None:
            self._plan = cpu.make_plan(graph)
            self._executor = CpuExecutor(self._plan)
        else:
            target = Target(gpu.capability, gpu.multiprocessors, gpu.max_shared_bytes, self._precision == "tf32")
            self._plan = cuda.make_plan(graph, target)
            preferred = report.input_sizes(self._plan, {name: each.opt for name, each in profiles.items()})
            largest = report.input_sizes(self._plan, {name: each.max for name, each in profiles.items()})
            self._executor = GpuExecutor(self._plan, gpu, preferred, largest)

    @property
    def inputs(self) -> Sequence[Spec]:
        return self._inputs

    @property
    def outputs(self) -> Sequence[Spec]:
        return self._outputs

    @property
    def device(self) -> str:
        """Where it runs: "cpu", or one such as "cuda:0"."""
        return "cpu" if self._gpu is None else f"cuda:{self._gpu.index}"

    @property
    def precision(self) -> str:
        """The precision really used. A CPU always uses "fp32"."""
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
        where = "cpu (NumPy)" if self._gpu is None else f"{self.device} ({self._gpu.name})"
        precision = self._precision
        if precision != self._asked_precision:
            precision += f" ({self._asked_precision} was asked for, but this device has no faster form of it)"
        lines = [f"Device: {where}", "Backend: native", f"Precision: {precision}"]
        lines += [f"Input {spec}" for spec in self._inputs] + [f"Output {spec}" for spec in self._outputs]
        return "\n".join([*lines, "", *self._executor.describe()])

    def __repr__(self) -> str:
        names = (", ".join(repr(spec.name) for spec in specs) for specs in (self._inputs, self._outputs))
        return "<gpurt.Model ({}) -> ({}) on {}, {}>".format(*names, self.device, self._precision)

    def _run(self, values: Sequence[Any]) -> list[Any]:
        on_device = [type(value) is not np.ndarray and is_device_array(value) for value in values]
        if not any(on_device):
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
                return self._executor.run(self._checked(dense), on_device=True)
            finally:
                if any(view is not value for view, value in zip(borrowed, values, strict=True)):
                    self._loans.hold(borrowed, self._gpu)

    def _checked(self, arrays: list[Any]) -> list[Any]:
        self._signature.check_shapes([getattr(array, "shape", None) for array in arrays])
        return arrays
