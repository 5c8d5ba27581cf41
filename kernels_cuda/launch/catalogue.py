"""Finds the launchers. A new kernel needs only its two files, in its family's folder."""

import functools
import importlib
import pkgutil
from collections.abc import Mapping

from gpurt import kernels_cuda
from gpurt.kernels_cuda.launch.launcher import LAUNCHERS, Launcher


@functools.cache
def all_launchers() -> Mapping[str, Launcher]:
    for module in pkgutil.walk_packages(kernels_cuda.__path__, f"{kernels_cuda.__name__}."):
        importlib.import_module(module.name)
    return LAUNCHERS
