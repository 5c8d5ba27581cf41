"""Keeps the modules that once defined public names importable. Tracebacks, editors and pickles showed them to users."""

import importlib
import sys
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
    "gpurt.calibration": "gpurt.tools.calibration",
    "gpurt.calibration_table": "gpurt.support.calibration_table",
    "gpurt.errors": "gpurt.support.errors",
    "gpurt.specs": "gpurt.support.specs",
    "gpurt.transfers": "gpurt.runtime.transfers",
}


class MovedModules(Loader):
    """For `sys.meta_path`."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(MOVED[module.__name__])
