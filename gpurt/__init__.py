"""A GPU-first runtime for ONNX and Paddle models whose input size changes with every call."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from gpurt.support.errors import Error
from gpurt.support.moved import MOVED, MovedModules
from gpurt.support.specs import Profile, Spec

if TYPE_CHECKING:
    from gpurt.compiled import Compiled, compile, custom_op
    from gpurt.model import Model, Session, load
    from gpurt.runtime.transfers import asarray, to_numpy
    from gpurt.support.calibration_table import Calibration
    from gpurt.support.precision_choice import PrecisionChoice
    from gpurt.tools.calibration import calibrate

__all__ = [
    "Calibration",
    "Compiled",
    "Error",
    "Model",
    "PrecisionChoice",
    "Profile",
    "Session",
    "Spec",
    "asarray",
    "calibrate",
    "compile",
    "custom_op",
    "load",
    "to_numpy",
]

_HOMES = {
    **dict.fromkeys(("Model", "Session", "load"), "model"),
    **dict.fromkeys(("Compiled", "compile", "custom_op"), "compiled"),
    **dict.fromkeys(("asarray", "to_numpy"), "runtime.transfers"),
    "calibrate": "tools.calibration",
    "Calibration": "support.calibration_table",
    "PrecisionChoice": "support.precision_choice",
}

sys.meta_path.append(MovedModules())


def __getattr__(name: str) -> Any:
    # Importing ONNX takes seconds, which `import gpurt` and `gpurt --help` must not pay.
    if name in _HOMES:
        return getattr(importlib.import_module(f"gpurt.{_HOMES[name]}"), name)
    if name in ("export", "inference", "jit", "onnxruntime", "ops", "ray") or f"gpurt.{name}" in MOVED:
        return importlib.import_module(f"gpurt.{name}")
    raise AttributeError(f"module 'gpurt' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
