"""From a list of execution providers to gpurt's settings."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gpurt.build.settings import Settings, choose_settings
from gpurt.device import open_device
from gpurt.device.choosing import find_device
from gpurt.onnxruntime import errors
from gpurt.onnxruntime.options import SessionOptions
from gpurt.support import environment
from gpurt.support.errors import Error
from gpurt.support.notices import say_once
from gpurt.support.specs import Profile
from gpurt.trt import TensorRtOptions
from gpurt.trt.library import Library

CPU, CUDA, TENSORRT = "CPUExecutionProvider", "CUDAExecutionProvider", "TensorrtExecutionProvider"
_TENSORRT_RTX = "NvTensorRTRTXExecutionProvider"
_ON_GPU = (TENSORRT, _TENSORRT_RTX, CUDA)

Providers = dict[str, dict[str, str]]  # The options of each, in order of preference.


@dataclass(frozen=True)
class Choice:
    settings: Settings
    providers: Providers  # Those in use.
    stream: int | None = None  # The application's own.


def get_all_providers() -> list[str]:
    """The providers that gpurt knows."""
    return [TENSORRT, CUDA, CPU]


def get_available_providers() -> list[str]:
    """The providers that this machine can use."""
    return get_all_providers() if get_device() == "GPU" else [CPU]


def get_device() -> str:
    """Gives "GPU" if there is one that gpurt can use, and else "CPU"."""
    try:
        open_device(0)
    except Error:
        return "CPU"
    return "GPU"


def listed(providers: Sequence[Any] | None, provider_options: Sequence[Mapping[Any, Any]] | None) -> Providers:
    if isinstance(providers, str):
        providers = [providers]
    if not isinstance(providers, Sequence | None):
        raise errors.ValueError(f"Expected `providers` as a list, but found {providers!r}.")
    if providers and provider_options is not None:
        if not isinstance(provider_options, Sequence) or len(provider_options) != len(providers):
            raise errors.ValueError("Expected `provider_options` as a list with a dict for each provider.")
        providers = list(zip(providers, provider_options, strict=True))
    found: Providers = {}
    for provider in providers or ():
        match (provider, {}) if isinstance(provider, str) else provider:
            case [str(name), Mapping() as options]:
                found.setdefault(name, {str(key): str(value) for key, value in options.items()})
            case _:
                raise errors.ValueError(f"Expected a provider's name, or its name and a dict, but found {provider!r}.")
    for name in found.keys() - {*_ON_GPU, CPU}:
        warnings.warn(
            f"gpurt has no provider {name!r}, and passes over it. It has {get_all_providers()}.", stacklevel=4
        )
    return found


def choose(providers: Providers, options: SessionOptions) -> Choice:
    on_gpu = {name: each for name, each in providers.items() if name in _ON_GPU}
    if next((name for name in providers if name in (*_ON_GPU, CPU)), None) == CPU:
        on_gpu = {}
    device = _device(providers, on_gpu, options)
    precision = environment.session_precision() or options._entries.get("gpurt.precision")
    threads = _whole(options.intra_op_num_threads, "intra_op_num_threads")
    if device == "cpu":
        return Choice(choose_settings(device, precision or "fp32", threads=max(threads, 0) or None), {CPU: {}})
    first, own = next(iter(on_gpu.items()), (CUDA, {}))
    trt = {key.partition("_")[2]: value for key, value in own.items() if key.startswith(("trt_", "nv_"))}
    settings = choose_settings(
        device,
        precision or _precision(own, trt),
        "tensorrt" if first != CUDA and _has_tensorrt() else "native",
        _profiles(trt),
        threads=max(threads, 0) or None,
        tensorrt=TensorRtOptions(
            min_subgraph_size=_whole(
                trt.get("min_subgraph_size", TensorRtOptions.min_subgraph_size), "a subgraph size"
            ),
            excluded_ops=frozenset(filter(None, trt.get("op_types_to_exclude", "").split(","))),
            workspace_bytes=_whole(trt.get("max_workspace_size", 0), "a workspace size") or None,
            cache_dir=trt.get("engine_cache_path") if _is_on(trt.get("engine_cache_enable")) else None,
        ),
    )
    assert settings.gpu is not None
    used = {name: each | {"device_id": str(settings.gpu.index)} for name, each in (on_gpu or {CUDA: {}}).items()}
    return Choice(settings, used | {CPU: {}}, _whole(own.get("user_compute_stream", 0), "user_compute_stream") or None)


def _device(providers: Providers, on_gpu: Providers, options: SessionOptions) -> str:
    forced = environment.session_device()
    if forced is not None and not (forced == "auto" and on_gpu):
        gpu = find_device(forced)
    elif not on_gpu:
        gpu = None if providers else find_device("auto")
    else:
        try:
            gpu = open_device(
                _whole(next(iter(on_gpu.values())).get("device_id", "0").replace("None", "0"), "device_id")
            )
        except errors.ValueError:
            raise
        except Error as error:
            if not forced and (CPU not in providers or _is_on(options._entries.get("session.disable_cpu_ep_fallback"))):
                raise errors.EPFail(f"{error} To let the CPU stand in, list {CPU} too.") from error
            say_once(f"gpurt is running on the CPU, which the providers allow. {error}")
            gpu = None
    return "cpu" if gpu is None else f"cuda:{gpu.index}"


def _has_tensorrt() -> bool:
    try:
        Library()
    except Error as error:
        say_once(f"gpurt's own kernels run in TensorRT's place. {error}")
        return False
    return True


def _precision(own: Mapping[str, str], trt: Mapping[str, str]) -> str:
    if _is_on(trt.get("int8_enable")) and trt.get("int8_calibration_table_name"):
        raise errors.NotImplemented(
            "gpurt cannot read TensorRT's calibration tables. Leave trt_int8_calibration_table_name out, and use a "
            "model with Q/DQ nodes, such as `gpurt export` writes."
        )
    # Without a table, trt_int8_enable only lets a model's own Q/DQ nodes run in int8, as they always do here.
    halves = [name for name in ("fp16", "bf16") if _is_on(trt.get(f"{name}_enable"))]
    return halves[0] if halves else "tf32" if _is_on(own.get("use_tf32")) else "fp32"


def _profiles(trt: Mapping[str, str]) -> dict[str, list[Profile]]:
    """From "a:1x8,b:1x8" for each bound. A name that comes again belongs to the next profile."""
    texts = [trt.get(f"profile_{bound}_shapes", "") for bound in ("min", "opt", "max")]
    bounds: list[dict[str, list[list[int]]]] = [{}, {}, {}]
    try:
        for shapes, text in zip(bounds, texts, strict=True):
            for item in filter(None, text.split(",")):
                name, _, sizes = item.strip().rpartition(":")
                shapes.setdefault(name, []).append([int(size) for size in sizes.split("x")])
        return {
            name: [Profile(*three) for three in zip(*(shapes[name] for shapes in bounds), strict=True)]
            for name in bounds[0] | bounds[1] | bounds[2]
        }
    except (KeyError, ValueError, Error) as error:
        raise errors.ValueError(
            f"Expected trt_profile_min_shapes, opt and max to name the same inputs, as in x:1x3x32x32, with "
            f"min <= opt <= max, but found {texts}."
        ) from error


def _is_on(value: str | None) -> bool:
    return (value or "").lower() in ("1", "true")


def _whole(value: Any, what: str) -> int:
    try:
        return int(value)
    except (TypeError, ValueError):
        raise errors.ValueError(f"Expected a whole number for {what}, but found {value!r}.") from None
