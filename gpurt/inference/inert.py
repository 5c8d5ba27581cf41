"""The methods of Paddle's Config that do nothing here, and those that ask for what gpurt cannot run on.

They are tables, which also give the rows of the manual.
"""

from collections.abc import Callable
from typing import Any

from gpurt.support.errors import Error

# Why they do nothing; then each setter, with the getter that reports whether it was called.
NO_OPS: dict[str, dict[str, str | None]] = {
    "It tunes oneDNN, which gpurt does not use. The CPU computes in float32.": {
        **{f"enable_{name}{form}": f"{name}{form}_enabled" for name in ("mkldnn", "onednn") for form in ("", "_int8")},
        **{f"disable_{name}{form}": None for name in ("mkldnn", "onednn") for form in ("", "_fc_passes")},
        **{f"set_{name}_{what}": None for name in ("mkldnn", "onednn") for what in ("op", "cache_capacity")},
        **dict.fromkeys(("enable_mkldnn_bfloat16", "enable_onednn_bfloat16", "set_bfloat16_op", "enable_quantizer")),
    },
    "It picks one of Paddle's compilers or engines. gpurt has its own.": {
        "enable_new_ir": "new_ir_enabled",
        "enable_openvino_engine": "openvino_engine_enabled",
        "enable_lite_engine": "lite_engine_enabled",
        **dict.fromkeys(("enable_new_executor", "enable_cinn", "exp_enable_use_cutlass")),
    },
    "It tunes Paddle's passes. gpurt has its own.": dict.fromkeys(
        (
            *("delete_pass", "enable_custom_passes", "set_optimization_level", "switch_ir_debug"),
            *("enable_save_optim_model", "use_optimized_model", "exp_enable_mixed_precision_ops"),
            "exp_sparse_conv_using_buffer",
        )
    ),
    "It tunes Paddle's logs, which gpurt does not write.": {
        "disable_glog_info": "glog_info_disabled",
        "enable_profile": None,
    },
    "Inputs always go by name, with no feed or fetch ops.": {
        "switch_specify_input_names": "specify_input_name",
        "switch_use_feed_fetch_ops": "use_feed_fetch_ops_enabled",
    },
    "Memory is always reused.": dict.fromkeys(("enable_memory_optim", "enable_tensorrt_memory_optim")),
    "It tunes how Paddle drives TensorRT. gpurt takes types and quantisation from the model.": {
        "enable_tensorrt_explicit_quantization": "tensorrt_explicit_quantization_enabled",
        "enable_tensorrt_inspector": "tensorrt_inspector_enabled",
        **dict.fromkeys(("exp_disable_tensorrt_dynamic_shape_ops", "exp_disable_tensorrt_subgraph")),
        **dict.fromkeys(("exp_specify_tensorrt_subgraph_precision", "mark_trt_engine_outputs")),
    },
}
# What they need; then each method, with the getter that is always false.
REFUSED: dict[str, dict[str, str | None]] = {
    "a Kunlun XPU": {"enable_xpu": "use_xpu", **dict.fromkeys(("set_xpu_config", "set_xpu_device_id", "xpu_config"))},
    "a Graphcore IPU": dict.fromkeys(("enable_ipu", "load_ipu_config", "set_ipu_config", "set_ipu_custom_info")),
    "another vendor's accelerator": dict.fromkeys(("enable_custom_device", "enable_dlnne", "nnadapter")),
    "an OpenCL device": {"enable_opencl": "use_opencl"},
    "a deep learning accelerator core": {"enable_tensorrt_dla": "tensorrt_dla_enabled"},
    "a cluster that runs Paddle's distributed executor": dict.fromkeys(("dist_config", "set_dist_config")),
    "Paddle's TensorRT plugins for packed sequences": {"enable_tensorrt_varseqlen": "tensorrt_varseqlen_enabled"},
}
_UNDOES = {"disable_mkldnn": "enable_mkldnn", "disable_onednn": "enable_onednn"}


def _switch(name: str) -> str:
    """Paddle has two names for one library."""
    return name.replace("onednn", "mkldnn")


def _no_op(name: str) -> Callable[..., None]:
    def method(self: Any, *arguments: Any, **named: Any) -> None:
        first = arguments[0] if arguments else named.get("x", True)
        is_on = name not in _UNDOES and not (type(first) in (bool, int) and not first)
        self._choices.switches[_switch(_UNDOES.get(name, name))] = is_on

    return method


def _refusal(name: str, need: str) -> Callable[..., None]:
    def method(self: Any, *arguments: Any, **named: Any) -> None:
        raise Error(
            f"Config.{name} needs {need}, and gpurt runs on NVIDIA GPUs and CPUs. Use enable_use_gpu, or neither."
        )

    return method


def _getter(setter: str) -> Callable[..., bool]:
    return lambda self: self._choices.switches.get(_switch(setter), False)


def add_inert_methods(config: type) -> None:
    def add(name: str, method: Callable[..., Any], doc: str) -> None:
        method.__name__, method.__qualname__, method.__doc__ = name, f"Config.{name}", doc
        setattr(config, name, method)

    for reason, methods in NO_OPS.items():
        for name, getter in methods.items():
            add(name, _no_op(name), f"Does nothing. {reason}")
            if getter is not None:
                add(getter, _getter(name), f"Whether `{name}` is set.")
    for need, methods in REFUSED.items():
        for name, getter in methods.items():
            add(name, _refusal(name, need), f"Raises: it needs {need}.")
            if getter is not None:
                add(getter, _getter(name), "False.")


class PassBuilder:
    """Keeps the names of Paddle's passes that it is given, and runs none."""

    def __init__(self) -> None:
        self._passes: list[str] = []
        self._analysis_passes: list[str] = []

    def all_passes(self) -> list[str]:
        return list(self._passes)

    def analysis_passes(self) -> list[str]:
        return list(self._analysis_passes)

    def set_passes(self, passes: list[str]) -> None:
        self._passes = list(passes)

    def append_pass(self, name: str) -> None:
        self._passes.append(name)

    def append_analysis_pass(self, name: str) -> None:
        self._analysis_passes.append(name)

    def insert_pass(self, index: int, name: str) -> None:
        self._passes.insert(index, name)

    def delete_pass(self, name: str) -> None:
        self._passes = [each for each in self._passes if each != name]

    def turn_on_debug(self) -> None:
        """There are no passes to watch."""

    def debug_string(self) -> str:
        return "\n".join(self._passes)
