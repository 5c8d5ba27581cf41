"""Starting the CUDA driver, checking its results, and saying what to do when it is not there."""

import ctypes
import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..support.errors import Error

api: Any = None  # `cuda.bindings.driver`, once `start` has succeeded.
forked = False  # Whether this process is a fork of one that had started CUDA.

IS_EXPORTED = not __name__.startswith("gpurt.")  # Whether this is the copy in an exported package.
FORK_MESSAGE = (
    "CUDA cannot run in a process that was forked after its parent used CUDA. "
    'Start workers with spawn: multiprocessing.get_context("spawn").'
)


def installed_version() -> int | None:
    """The newest CUDA that the driver runs, as 1000 * major + 10 * minor. It needs no Python package."""
    try:
        library = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None
    version = ctypes.c_int()
    return None if library.cuDriverGetVersion(ctypes.byref(version)) else version.value


def pip_line() -> str:
    """The command that installs the packages which match this machine's driver."""
    extra = "cuda12" if (installed_version() or 13000) < 13000 else "cuda13"
    project = "EXPORTED_FOLDER" if IS_EXPORTED else "gpurt"
    return f'pip install "{project}[{extra}]"'


def missing_package(name: str) -> Error:
    return Error(f"Running on a GPU needs {name}, which could not be loaded. Install it with: {pip_line()}")


def start() -> None:
    global api
    if forked:
        raise Error(FORK_MESSAGE)
    version = installed_version()
    if version is None:
        raise Error(
            "A GPU was asked for, but no NVIDIA driver was found. Install the driver (in a container, pass "
            f'--gpus all) and then the GPU packages: {pip_line()}. Or use device="cpu".'
        )
    if version < 12000:
        raise Error(
            f"gpurt needs a driver for CUDA 12 or later, but this one stops at CUDA {version // 1000}. "
            'Update the NVIDIA driver, or use device="cpu".'
        )
    try:
        bindings = importlib.import_module("cuda.bindings.driver")
    except ImportError as error:
        raise missing_package("cuda-bindings") from error
    (status,) = bindings.cuInit(0)
    if status == bindings.CUresult.CUDA_ERROR_NOT_INITIALIZED:  # Another library started CUDA before a fork.
        raise Error(FORK_MESSAGE)
    if status:
        raise Error(
            f"A GPU was asked for, but the NVIDIA driver offers none ({status.name}). "
            'Check nvidia-smi and CUDA_VISIBLE_DEVICES, or use device="cpu".'
        )
    api = bindings


def check(result: tuple[Any, ...], action: str) -> Any:
    """Takes what a driver call returned, and gives its value, if it has one."""
    if result[0]:
        raise failure(result[0], action)
    return result[-1]


def failure(status: Any, action: str) -> Error:
    unknown, text = api.cuGetErrorString(status)
    message = f"CUDA failed to {action}: {status.name}" + ("." if unknown else f" ({text.decode(errors='replace')}).")
    if status == api.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        message += " There is not enough free memory: use a smaller input or batch, or free some."
    return Error(message)


@contextmanager
def beside_captures() -> Iterator[None]:
    """Lets this thread allocate and free without invalidating a capture, be it ours or another library's."""
    relaxed = api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    previous = check(api.cuThreadExchangeStreamCaptureMode(relaxed), "relax the capture mode")
    try:
        yield
    finally:
        check(api.cuThreadExchangeStreamCaptureMode(previous), "restore the capture mode")


class Context:
    """A GPU's primary context, which CuPy and PyTorch use too. Entering makes it current on this thread."""

    def __init__(self, device: Any) -> None:
        self._handle = check(api.cuDevicePrimaryCtxRetain(device), "open the GPU")

    def __enter__(self) -> None:
        if forked:
            raise Error(FORK_MESSAGE)
        check(api.cuCtxPushCurrent(self._handle), "make the GPU current")

    def __exit__(self, *exception: object) -> None:
        check(api.cuCtxPopCurrent(), "restore the current GPU")


def _note_fork() -> None:
    global forked
    forked = api is not None


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_note_fork)
