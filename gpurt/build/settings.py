"""How a model is to be built, and the checks of the options that users give for it."""

import difflib
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

import onnx_ir as ir

from gpurt.backends import onnx_runtime
from gpurt.build import self_check
from gpurt.build.digests import weights_checksum
from gpurt.device import Device
from gpurt.device.choosing import find_device
from gpurt.graph.facts import BFLOAT16, FLOAT16
from gpurt.graph.quantization import is_quantized
from gpurt.graph.state import StateRequest
from gpurt.kernels_cuda.launch.device_profile import DeviceProfile, profile_for
from gpurt.kernels_cuda.launch.site import Target
from gpurt.support.calibration_table import Calibration
from gpurt.support.errors import Error
from gpurt.support.fast_paths import overridden
from gpurt.support.notices import say_once
from gpurt.support.precision_choice import PrecisionChoice
from gpurt.support.specs import Profile
from gpurt.trt import TensorRtOptions

Shapes = Mapping[str, Profile | Sequence[Profile]] | Sequence[Mapping[str, Profile]]
KeepFp32 = Collection[str] | PrecisionChoice | str | os.PathLike[str]

HALF_TYPES = {"fp16": FLOAT16, "bf16": BFLOAT16}
_PRECISIONS = ("fp32", "tf32", "fp16", "bf16", "int8")
_BACKENDS = ("native", "tensorrt", "onnxruntime")
_FIRST_WITH_BF16_AND_TF32 = (8, 0)


@dataclass(frozen=True)
class Settings:
    """Every face and tool says what it wants with one of these."""

    # None is the CPU. A `Target` describes a GPU that is not at hand: the model is lowered and planned for it.
    device: Device | Target | None = None
    precision: str = "fp32"  # As it was asked for.
    backend: str = "native"  # Or "calibrator", which users cannot choose.
    profiles: tuple[Mapping[str, Profile], ...] = ()
    fuses: bool = True
    fp32_ops: frozenset[str] = frozenset()  # ONNX ops that keep their precision.
    fp32_layers: frozenset[str] = frozenset()  # Nodes that do, by name.
    choice: PrecisionChoice | None = None  # The proof that those are enough.
    calibration: Calibration | None = None
    threads: int | None = None  # For work on the CPU.
    tensorrt: TensorRtOptions = field(default_factory=TensorRtOptions)
    verdict: self_check.Verdict | None = None  # To follow in place of that of the GPU's self-check.
    device_profile: DeviceProfile | None = None  # To follow in place of the GPU's file.
    surveys_tiles: bool = False
    state: StateRequest | None = None

    @property
    def gpu(self) -> Device | None:
        return self.device if isinstance(self.device, Device) else None

    @property
    def gpu_to_check(self) -> Device | None:
        return self.gpu if self.backend != "onnxruntime" and self.verdict is None else None

    @property
    def target(self) -> Target | None:
        """What kernels are specialised for. It waits for the GPU's self-check."""
        if self.device is None:
            return None
        target = self.device
        if isinstance(target, Device):
            verdict = self.verdict or self_check.verdict_on(target)
            profile = self.device_profile or profile_for(target.name)
            target = verdict.applied_to(Target.of(target, self.precision_used))
            target = replace(target.following(profile), surveys_tiles=self.surveys_tiles)
        return replace(target, allows_tf32=self.precision_used == "tf32", fast_paths=overridden(target.fast_paths))

    @property
    def precision_used(self) -> str:
        if self.precision == "int8":
            return "int8"  # The CPU simulates it.
        if self.backend == "onnxruntime" or self.device is None:
            return "fp32"  # ONNX Runtime keeps the file's own types, and NumPy has no fast 16-bit GEMM.
        if self.device.capability >= _FIRST_WITH_BF16_AND_TF32 or self.precision in ("fp32", "fp16"):
            return self.precision
        if self.precision == "tf32":
            return "fp32"
        major, minor = self.device.capability
        name = "the GPU" if self.gpu is None else self.gpu.name
        raise Error(f'bf16 needs compute capability 8.0, but {name} has {major}.{minor}. Use precision="fp16".')

    def check_against(self, graph: ir.Graph) -> None:
        """Refuses settings that do not suit this model, as it was read."""
        if self.precision == "int8" and self.calibration is None and not is_quantized(graph):
            raise Error(
                "int8 needs the range of each layer's input, and this model has no quantisation of its own. Make a "
                'table with gpurt.calibrate(path, samples), then call gpurt.load(path, precision="int8", '
                "calibration=table). From a shell, run `gpurt calibrate`, and pass --calibration."
            )
        if self.choice is not None and self.choice.checksum != weights_checksum(graph):
            raise Error(
                "The precision choice was made for other weights, so it proves nothing of these. Choose again, with "
                "gpurt.load(..., samples=...) or `gpurt compare --save`."
            )
        layers = {node.name or "" for node in graph.all_nodes()} if self.fp32_layers else set()
        for name in sorted(self.fp32_layers - layers):
            nearest = "".join(f" The nearest is {each!r}." for each in difflib.get_close_matches(name, layers, 1))
            raise Error(f"`keep_fp32` names {name!r}, but no layer has that name.{nearest} See `gpurt inspect`.")
        if self.backend == "tensorrt" and self.device is None:
            raise Error(
                'TensorRT needs a GPU, but the CPU was asked for. Use device="cuda" (--device cuda), '
                'or backend="native".'
            )


def choose_settings(
    device: str | Target,
    precision: str = "fp32",
    backend: str = "native",
    shapes: Shapes | None = None,
    *,
    keep_fp32: KeepFp32 = (),
    calibration: Calibration | str | os.PathLike[str] | None = None,
    threads: int | None = None,
    **others: Any,
) -> Settings:
    """From options as `gpurt.load` takes them. All are checked before a GPU is opened."""
    for name, value, choices in (("precision", precision, _PRECISIONS), ("backend", backend, _BACKENDS)):
        if value not in choices:
            raise Error(f"Expected {name} to be {' or '.join(map(repr, choices))}, but found {value!r}.")
    if threads is not None and (
        isinstance(threads, bool) or not isinstance(threads, Integral) or not 0 < threads < 2**31
    ):
        raise Error(f"Expected `threads` to be a whole number of 1 or more, or None, but found {threads!r}.")
    profiles, table = _as_profiles(shapes), as_calibration(calibration, precision)
    choice = _as_choice(keep_fp32, precision)
    kept = _as_layer_names(keep_fp32 if choice is None else choice.layers)
    found = device if isinstance(device, Target) else device_for(device, backend)
    return Settings(
        found,
        precision,
        backend,
        profiles,
        fp32_layers=kept,
        choice=choice,
        calibration=table,
        threads=threads and int(threads),
        **others,
    )


def _as_profiles(shapes: Shapes | None) -> tuple[dict[str, Profile], ...]:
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
    profiles = tuple(dict(each) for each in found if isinstance(each, Mapping))
    if len(profiles) < len(found) or not all(isinstance(x, Profile) for each in profiles for x in each.values()):
        raise Error(
            f"Expected `shapes` as a dict of gpurt.Profile by input name, or a list of those: found {shapes!r}."
        )
    return profiles


def _as_choice(given: object, precision: str) -> PrecisionChoice | None:
    """A command hands its file on in a list."""
    given = given[0] if isinstance(given, list | tuple) and len(given) == 1 else given
    if isinstance(given, os.PathLike) or (isinstance(given, str) and given.lower().endswith(".json")):
        given = PrecisionChoice.load(given)
    if not isinstance(given, PrecisionChoice):
        return None
    if precision not in (given.precision, "fp32"):
        raise Error(f"The precision choice was made for {given.precision}, not {precision}. Use that, or choose again.")
    return given


def _as_layer_names(names: object) -> frozenset[str]:
    if isinstance(names, str) or not isinstance(names, Collection) or not all(isinstance(x, str) for x in names):
        raise Error(f"Expected `keep_fp32` as a list of layers' names, or a saved .json file, but found {names!r}.")
    return frozenset(names)


def as_state(state: Mapping[str, str | None] | str | None, backend: str) -> StateRequest | None:
    if state is None:
        return None
    if backend != "native":
        raise Error(f'`state` needs backend="native", but the backend is {backend!r}. Use that, or feed the state in.')
    if isinstance(state, str) and state == "auto":
        return StateRequest(None)
    pairs = list(state.items()) if isinstance(state, Mapping) else []
    if not pairs or not all(isinstance(name, str) and isinstance(fed_by, str | None) for name, fed_by in pairs):
        raise Error(f'Expected `state` as "auto", or a dict of output names by input name, but found {state!r:.200}.')
    return StateRequest(dict(pairs))


def as_calibration(table: Calibration | str | os.PathLike[str] | None, precision: str) -> Calibration | None:
    if table is not None and precision != "int8":
        raise Error(
            f'A calibration is for int8, but the precision is {precision}. Add precision="int8" (--precision int8).'
        )
    return table if table is None or isinstance(table, Calibration) else Calibration.load(table)


def device_for(device: str, backend: str) -> Device | None:
    if backend == "onnxruntime" and device == "auto" and not onnx_runtime.has_cuda():
        say_once("gpurt is running ONNX Runtime on the CPU, as this build of it has no CUDA provider.")
        return None
    return find_device("cuda" if backend == "tensorrt" and device == "auto" else device)
