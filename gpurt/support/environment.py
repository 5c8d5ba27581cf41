"""Every environment variable that changes what gpurt does. The manual lists them for users."""

import os
import re
from pathlib import Path

import platformdirs

from .errors import Error


def cache_folder() -> Path | None:
    if chosen := os.environ.get("GPURT_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    usual = platformdirs.user_cache_path("gpurt", appauthor=False, opinion=False)
    return usual if usual.is_absolute() else None  # A container's user may have no home.


def caches_graphs() -> bool:
    return os.environ.get("GPURT_GRAPH_CACHE") != "0"


def device_profile() -> Path | None:
    return Path(named).expanduser() if (named := os.environ.get("GPURT_DEVICE_PROFILE")) else None


def experiment_names() -> set[str]:
    return {name.strip().lower() for name in os.environ.get("GPURT_EXPERIMENTS", "").split(",")} - {""}


def marks_nvtx_ranges() -> bool:
    return os.environ.get("GPURT_NVTX") == "1"


def ray_address() -> str | None:
    """Of the cluster to join."""
    address = os.environ.get("RAY_ADDRESS", "")
    return None if address in ("", "local") else address


def replays_cuda_graphs() -> bool:
    return os.environ.get("GPURT_CUDA_GRAPHS") != "0"


def runs_self_check() -> bool:
    return os.environ.get("GPURT_SELF_CHECK") != "0"


def separates_buffers() -> bool:
    return os.environ.get("GPURT_SEPARATE_BUFFERS") == "1"


def session_device() -> str | None:
    return os.environ.get("GPURT_ORT_DEVICE") or None


def session_precision() -> str | None:
    return os.environ.get("GPURT_ORT_PRECISION") or None


def override_sessions(device: str | None, precision: str | None) -> None:
    """Sets the two above, so that child processes follow too."""
    if device is not None and not re.fullmatch(r"auto|cpu|cuda(:[0-9]+)?", str(device)):
        raise Error(f"Expected device to be 'auto', 'cpu', 'cuda' or one such as 'cuda:1', but found {device!r}.")
    if precision not in (None, "fp32", "tf32", "fp16", "bf16"):
        raise Error(f"Expected precision to be 'fp32', 'tf32', 'fp16' or 'bf16', but found {precision!r}.")
    chosen = {"GPURT_ORT_DEVICE": device, "GPURT_ORT_PRECISION": precision}
    os.environ.update({name: value for name, value in chosen.items() if value})
