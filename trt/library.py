"""Finds TensorRT 10, 11 or TensorRT for RTX, and hears what it says."""

import functools
import importlib
import importlib.metadata
import importlib.util
import logging
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from gpurt.device import driver
from gpurt.support.errors import Error

_MODULES = ("tensorrt", "tensorrt_rtx", "tensorrt_rtx_bindings")
_OLDEST = (10, 1)
_CUDA_MAJORS = (12, 13)
_LONGEST_REASON = 400
_PIP_LINES = 'pip install "gpurt[tensorrt]", or for a GeForce or RTX card: pip install "gpurt[tensorrt-rtx]"'

_listeners: dict[int, list[str]] = {}  # TensorRT logs from threads of its own, so all who listen hear everything.


class EngineError(Error):
    """TensorRT refused something. The message is its reason, and native kernels take over."""


class Library:
    def __init__(self) -> None:
        self.api = api = _import()
        self.is_rtx = "rtx" in api.__name__
        self.name = f"TensorRT{' for RTX' * self.is_rtx} {api.__version__}"
        if not self.is_rtx and tuple(map(int, re.findall(r"\d+", api.__version__)[:2])) < _OLDEST:
            raise Error(f"gpurt needs TensorRT 10.1 or later, but found {api.__version__}. Run: {_PIP_LINES}")
        self.logger = _logger(api.ILogger)

    def start(self, kind: Any) -> Any:
        """A Builder or a Runtime. If CUDA refuses it, TensorRT makes none and the bindings raise a TypeError."""
        with attempt("start") as step:
            try:
                return kind(self.logger)
            except TypeError as error:
                raise Error(
                    f"{self.name} could not start: {one_line(next(iter(step.heard), str(error)))}. Update the NVIDIA "
                    'driver, or install a build of TensorRT for its CUDA version, or use backend="native".'
                ) from error


def _check_driver(module: str) -> None:
    """Before the import, since a build for a later CUDA than the driver's may crash."""
    project = module.removesuffix("_bindings").replace("_", "-")
    runs = (driver.installed_version() or 0) // 1000  # RTX builds engines with no driver at all.
    builds = [major for major in _CUDA_MAJORS if _is_installed(f"{project}-cu{major}-bindings")]
    if runs and builds and runs < min(builds):
        found = f"{project}-cu{min(builds)}"
        swap = (
            f", or run: pip uninstall {project} {found} {found}-bindings {found}-libs && pip install {project}-cu{runs}"
        )
        raise Error(
            f"This TensorRT is built for CUDA {min(builds)}, but the driver stops at CUDA {runs}. "
            f"Update the NVIDIA driver{swap if runs in _CUDA_MAJORS else '.'}"
        )


def _is_installed(distribution: str) -> bool:
    return any(True for _ in importlib.metadata.distributions(name=distribution))


def _import() -> Any:
    for name in _MODULES:
        if sys.modules.get(name) or importlib.util.find_spec(name):
            _check_driver(name)
            try:
                return importlib.import_module(name)
            except (ImportError, OSError) as error:
                raise Error(f"{name} is installed, but cannot be imported: {error}. Run: {_PIP_LINES}") from error
    raise Error(f"The TensorRT backend was asked for, but TensorRT is not installed. Run: {_PIP_LINES}")


@functools.cache
def _logger(base: Any) -> Any:
    """One for the process: TensorRT keeps the first that it is given."""

    class Logger(base):
        def log(self, severity: Any, message: str) -> None:
            if severity in (base.Severity.ERROR, base.Severity.INTERNAL_ERROR):
                for heard in list(_listeners.values()):
                    heard.append(message)
            logging.getLogger("gpurt.tensorrt").debug("%s", message)

    return Logger()


def one_line(message: str) -> str:
    text = " ".join(message.split()).rstrip(".")
    return text if len(text) <= _LONGEST_REASON else f"{text[:_LONGEST_REASON]} [cut]"


class Attempt:
    """TensorRT reports most failures by a return value, and gives the reason only to its logger."""

    def __init__(self, action: str) -> None:
        self._action = action
        self.heard: list[str] = []

    def require(self, succeeded: bool, call: str) -> None:
        if not succeeded:
            raise self.failure(f"{call} failed")

    def failure(self, problem: str) -> EngineError:
        return EngineError(f"TensorRT could not {self._action}: {one_line('; '.join([problem, *self.heard[:1]]))}")


@contextmanager
def attempt(action: str) -> Iterator[Attempt]:
    current = Attempt(action)
    _listeners[id(current)] = current.heard
    try:
        yield current
    except (RuntimeError, ValueError) as error:  # What the bindings raise.
        raise current.failure(str(error)) from error
    finally:
        del _listeners[id(current)]
