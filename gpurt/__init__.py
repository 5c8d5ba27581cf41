"""A GPU-first runtime for ONNX and Paddle models whose input size changes with every call."""

import importlib
from typing import TYPE_CHECKING, Any

from gpurt.errors import Error
from gpurt.specs import Profile, Spec

if TYPE_CHECKING:
    from gpurt.model import Model, load

__all__ = ["Error", "Model", "Profile", "Spec", "load"]


def __getattr__(name: str) -> Any:
    # Importing ONNX takes seconds, which `import gpurt` and `gpurt --help` must not pay.
    if name in ("Model", "load"):
        return getattr(importlib.import_module("gpurt.model"), name)
    if name in ("inference", "jit"):
        return importlib.import_module(f"gpurt.{name}")
    raise AttributeError(f"module 'gpurt' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
