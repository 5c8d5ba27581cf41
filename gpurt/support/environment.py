"""Every environment variable that changes what gpurt does. The manual lists them for users."""

import os
from pathlib import Path

import platformdirs


def cache_folder() -> Path | None:
    if chosen := os.environ.get("GPURT_CACHE_DIR"):
        return Path(chosen)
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


def replays_cuda_graphs() -> bool:
    return os.environ.get("GPURT_CUDA_GRAPHS") != "0"


def runs_self_check() -> bool:
    return os.environ.get("GPURT_SELF_CHECK") != "0"


def separates_buffers() -> bool:
    return os.environ.get("GPURT_SEPARATE_BUFFERS") == "1"
