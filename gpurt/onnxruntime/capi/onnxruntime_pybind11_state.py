"""Has every name of the package, and its exceptions."""

import importlib
from typing import Any

from gpurt.onnxruntime import errors


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(errors if hasattr(errors, name) else importlib.import_module("gpurt.onnxruntime"), name)
