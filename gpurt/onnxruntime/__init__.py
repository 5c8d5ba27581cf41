"""ONNX Runtime's Python interface, on gpurt: `import gpurt.onnxruntime as onnxruntime`, or call `install()`."""

from typing import Any

from gpurt.numpy_ops.movement.randomness import seed_unseeded_nodes
from gpurt.onnxruntime import capi
from gpurt.onnxruntime.binding import IOBinding
from gpurt.onnxruntime.description import ModelMetadata, NodeArg
from gpurt.onnxruntime.errors import EPFail, Fail, InvalidArgument, InvalidGraph, InvalidProtobuf, NoSuchFile
from gpurt.onnxruntime.inert import (
    OrtAllocatorType,
    OrtArenaCfg,
    OrtMemoryInfo,
    OrtMemType,
    create_and_register_allocator,
    create_and_register_allocator_v2,
    disable_telemetry_events,
    enable_telemetry_events,
    preload_dlls,
    set_default_logger_severity,
    set_default_logger_verbosity,
    set_global_thread_pool_sizes,
)
from gpurt.onnxruntime.installing import install
from gpurt.onnxruntime.options import ExecutionMode, ExecutionOrder, GraphOptimizationLevel, RunOptions, SessionOptions
from gpurt.onnxruntime.providers import get_all_providers, get_available_providers, get_device
from gpurt.onnxruntime.session import InferenceSession
from gpurt.onnxruntime.values import OrtValue, copy_tensors
from gpurt.support.errors import MissingAttributeError

__version__ = "1.32.0"  # Whose interface this is. Applications choose their calls by it.
__all__ = [
    "EPFail",
    "ExecutionMode",
    "ExecutionOrder",
    "Fail",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "ModelMetadata",
    "NoSuchFile",
    "NodeArg",
    "OrtAllocatorType",
    "OrtArenaCfg",
    "OrtMemType",
    "OrtMemoryInfo",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "capi",
    "copy_tensors",
    "create_and_register_allocator",
    "create_and_register_allocator_v2",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "install",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
    "set_seed",
]


def get_version_string() -> str:
    """The version of ONNX Runtime whose interface this is."""
    return __version__


def get_build_info() -> str:
    """Says that this is gpurt."""
    return f"gpurt, with the interface of ONNX Runtime {__version__}"


def set_seed(seed: int) -> None:
    """Makes random ops repeat from one process to the next. Their numbers are not ONNX Runtime's."""
    seed_unseeded_nodes(seed)


def __getattr__(name: str) -> Any:
    raise MissingAttributeError(f"gpurt.onnxruntime has no {name!r}. That part needs ONNX Runtime itself.")
