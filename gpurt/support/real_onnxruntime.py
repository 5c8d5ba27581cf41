"""Microsoft's `onnxruntime` package, which stays within reach while gpurt answers to its name."""

import importlib
import importlib.util
import sys
import threading
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

NAME = "onnxruntime"
STAND_IN_FOLDER = Path(__file__).parents[1] / NAME / "stand_in"

_set_aside: dict[str, ModuleType] = {}
_swapping = threading.RLock()


def find() -> ModuleSpec | None:
    """Passes over the stand-in, also that of another copy of gpurt."""
    others = [folder for folder in sys.path if Path(folder).parts[-3:] != STAND_IN_FOLDER.parts[-3:]]
    spec = PathFinder.find_spec(NAME, others)
    return spec if spec is not None and spec.origin is not None else None


def imported(submodule: str) -> ModuleType | None:
    """One of its modules, if anything has imported that."""
    name = f"{NAME}.{submodule}"
    module = _set_aside.get(name) or sys.modules.get(name)
    return module if module is not None and module.__name__ == name else None


def set_aside() -> None:
    """Frees its names for the stand-in."""
    with _swapping:
        modules = _take_modules()
        if _is_real(modules.get(NAME)):
            _set_aside.update(modules)


def load() -> ModuleType:
    with _swapping:
        if str(STAND_IN_FOLDER) not in sys.path or _is_real(sys.modules.get(NAME)):
            return importlib.import_module(NAME)
        if NAME not in _set_aside:
            if (spec := find()) is None or spec.loader is None:
                raise ModuleNotFoundError(f"No module named {NAME!r}", name=NAME)
            ours = _take_modules()  # It imports its own parts by their full names.
            try:
                sys.modules[NAME] = importlib.util.module_from_spec(spec)
                spec.loader.exec_module(sys.modules[NAME])
                set_aside()
            finally:
                _take_modules()
                sys.modules.update(ours)
        return _set_aside[NAME]


def _is_real(module: ModuleType | None) -> bool:
    file = getattr(module, "__file__", None)
    return file is not None and not Path(file).is_relative_to(STAND_IN_FOLDER.parent)


def _take_modules() -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] == NAME}
