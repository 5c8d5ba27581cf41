"""Checks `load`'s options, and finds the device that they ask for."""

import difflib
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from gpurt.backends import onnx_runtime
from gpurt.device import Device
from gpurt.device.choosing import find_device
from gpurt.graph.quantization import is_quantized
from gpurt.kernels_cuda.launch.site import Storage
from gpurt.support.calibration_table import Calibration
from gpurt.support.errors import Error
from gpurt.support.notices import say_once
from gpurt.support.specs import Profile
from gpurt.trt import TensorRtOptions

Shapes = Mapping[str, Profile | Sequence[Profile]] | Sequence[Mapping[str, Profile]]

_PRECISIONS = ("fp32", "tf32", "fp16", "bf16", "int8")
_BACKENDS = ("native", "tensorrt", "onnxruntime")
_FIRST_WITH_BF16_AND_TF32 = (8, 0)


@dataclass(frozen=True)
class Settings:
    """How a model is to be built, whichever interface asked for it."""

    gpu: Device | None = None
    precision: str = "fp32"
    backend: str = "native"
    profiles: Sequence[Mapping[str, Profile]] = ()
    fuses: bool = True
    fp32_ops: frozenset[str] = frozenset()  # ONNX ops that keep their precision.
    fp32_layers: frozenset[str] = frozenset()  # Nodes that do, by name.
    calibration: Calibration | None = None
    is_lowered: bool = False  # The graph has its precision already, as one from a pickle does.
    threads: int | None = None  # For work on the CPU.
    tensorrt: TensorRtOptions = field(default_factory=TensorRtOptions)
    storage: Storage = field(default_factory=Storage)  # Models with one storage hold equal weights once.


def check_choices(precision: str, backend: str) -> None:
    for name, value, choices in (("precision", precision, _PRECISIONS), ("backend", backend, _BACKENDS)):
        if value not in choices:
            raise Error(f"Expected {name} to be {' or '.join(map(repr, choices))}, but found {value!r}.")


def as_profiles(shapes: Shapes | None) -> list[dict[str, Profile]]:
    """One dict for each profile, from a list of dicts or from a dict of one or several for each input."""
    found: list[object] = []
    if isinstance(shapes, Mapping):
        counts = {len(each) for each in shapes.values() if isinstance(each, list | tuple)}
        if len(counts) > 1:
            raise Error(f"Expected as many profiles for each input, but found {sorted(counts)}. Repeat one if need be.")
        for index in range(max(counts, default=1) if shapes else 0):
            found.append(
                {name: each[index] if isinstance(each, list | tuple) else each for name, each in shapes.items()}
            )
    elif shapes is not None:
        found = list(shapes) if isinstance(shapes, list | tuple) else [shapes]
    profiles = [dict(each) for each in found if isinstance(each, Mapping)]
    if len(profiles) < len(found) or not all(isinstance(x, Profile) for each in profiles for x in each.values()):
        raise Error(
            f"Expected `shapes` as a dict of gpurt.Profile by input name, or a list of those: found {shapes!r}."
        )
    return profiles


def as_layer_names(names: Collection[str]) -> frozenset[str]:
    if isinstance(names, str) or not isinstance(names, Collection) or not all(isinstance(x, str) for x in names):
        raise Error(f"Expected `keep_fp32` as a list of layers' names, but found {names!r}.")
    return frozenset(names)


def check_layer_names(names: frozenset[str], model: ir.Model) -> None:
    layers = {node.name or "" for node in model.graph.all_nodes()} if names else set()
    for name in sorted(names):
        if name not in layers:
            nearest = "".join(f" The nearest is {each!r}." for each in difflib.get_close_matches(name, layers, 1))
            raise Error(f"`keep_fp32` names {name!r}, but no layer has that name.{nearest} See `gpurt inspect`.")


def as_calibration(table: Calibration | str | os.PathLike[str] | None, precision: str) -> Calibration | None:
    if table is not None and precision != "int8":
        raise Error(
            f'A calibration is for int8, but the precision is {precision}. Add precision="int8" (--precision int8).'
        )
    return table if table is None or isinstance(table, Calibration) else Calibration.load(table)


def check_quantized(model: ir.Model, precision: str, table: Calibration | None) -> None:
    if precision == "int8" and table is None and not is_quantized(model.graph):
        raise Error(
            "int8 needs the range of each layer's input, and this model has no quantisation of its own. Make a table "
            'with gpurt.calibrate(path, samples), then call gpurt.load(path, precision="int8", calibration=table). '
            "From a shell, run `gpurt calibrate`, and pass --calibration."
        )


def device_for(device: str, backend: str) -> Device | None:
    if backend == "onnxruntime" and device == "auto" and not onnx_runtime.has_cuda():
        say_once("gpurt is running ONNX Runtime on the CPU, as this build of it has no CUDA provider.")
        return None
    return find_device("cuda" if backend == "tensorrt" and device == "auto" else device)


def precision_used(settings: Settings, *, imagines_gpu: bool = False) -> str:
    """`imagines_gpu` is for settings that name no GPU, but stand for one that has every precision."""
    precision, gpu = settings.precision, settings.gpu
    if precision == "int8":
        return precision  # The CPU simulates it.
    if settings.backend == "onnxruntime":
        return "fp32"  # It runs the model in the file's own types.
    if gpu is None:
        return precision if imagines_gpu else "fp32"  # NumPy has no fast 16-bit products.
    if gpu.capability >= _FIRST_WITH_BF16_AND_TF32 or precision in ("fp32", "fp16"):
        return precision
    if precision == "tf32":
        return "fp32"
    raise Error(
        f"bf16 needs compute capability 8.0, but {gpu.name} has {gpu.capability[0]}.{gpu.capability[1]}. "
        'Use precision="fp16".'
    )
