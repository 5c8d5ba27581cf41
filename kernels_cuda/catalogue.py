"""Finds the launchers. A new family needs only its two files in this folder."""

import functools
import importlib
import pkgutil
from collections.abc import Mapping
from pathlib import Path

from gpurt.kernels_cuda.launcher import LAUNCHERS, Launcher


@functools.cache
def all_launchers() -> Mapping[str, Launcher]:
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        importlib.import_module(f"gpurt.kernels_cuda.{module.name}")
    return LAUNCHERS
