"""Which device the benchmark runs on, and the name that its results go under."""

import functools
import importlib.util
import platform
import re
from pathlib import Path

import gpurt
from gpurt.device import driver, open_device


@functools.cache
def choose_device(asked: str) -> str:
    """ "cpu" or "cuda:N". A GPU that was asked for and cannot be used raises."""
    if asked == "cpu":
        return asked
    index = 0 if asked in ("auto", "cuda") else int(asked.removeprefix("cuda:"))
    try:
        open_device(index)
    except gpurt.Error:
        if asked != "auto":
            raise
        return "cpu"
    return f"cuda:{index}"


def describe(device: str) -> str:
    if device != "cpu":
        return open_device(int(device.removeprefix("cuda:"))).name
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    return f"cpu ({found[1] if found else platform.machine()})"


def used_mb(device: str) -> float:
    """As the driver counts it. Both runtimes keep what they take, so after a call this is their peak."""
    with open_device(int(device.removeprefix("cuda:"))).activate():
        status, free, total = driver.api.cuMemGetInfo()
    driver.check((status,), "report its memory")
    return (total - free) / 1e6


def has(package: str) -> bool:
    return importlib.util.find_spec(package) is not None
