"""Calls that set up ONNX Runtime's own logs, libraries and allocators. Here they have no effect."""

import enum
from typing import Any

OrtAllocatorType = enum.IntEnum(
    "OrtAllocatorType", {"INVALID": -1, "ORT_DEVICE_ALLOCATOR": 0, "ORT_ARENA_ALLOCATOR": 1}
)
OrtMemType = enum.IntEnum("OrtMemType", {"CPU_INPUT": -2, "CPU_OUTPUT": -1, "CPU": -1, "DEFAULT": 0})


def _nothing(*arguments: Any, **named: Any) -> None:
    """It has no effect."""


set_default_logger_severity = set_default_logger_verbosity = _nothing
disable_telemetry_events = enable_telemetry_events = _nothing
create_and_register_allocator = create_and_register_allocator_v2 = _nothing
preload_dlls = set_global_thread_pool_sizes = _nothing


class OrtArenaCfg:
    """It has no effect."""

    __init__ = _nothing


class OrtMemoryInfo:
    """It has no effect."""

    __init__ = _nothing
