"""Makes `import onnxruntime` give gpurt.

The folder `stand_in` goes first on the path, which `multiprocessing` hands on to its children. Besides the package it
holds the records by which applications check that ONNX Runtime is installed.
"""

import importlib
import sys

from gpurt.support import real_onnxruntime
from gpurt.support.environment import override_sessions
from gpurt.support.real_onnxruntime import NAME, STAND_IN_FOLDER

_INNER_MODULES = ("onnxruntime_pybind11_state", "_pybind_state", "onnxruntime_inference_collection")


def install(device: str | None = None, precision: str | None = None) -> None:
    """From now on, `import onnxruntime` gives this package. Call it before importing the application.

    Args:
        device: As for `gpurt.load`. Every session then runs there, whatever providers it asks for.
        precision: What every session on a GPU computes in, such as "fp16".
    """
    override_sessions(device, precision)
    package = importlib.import_module("gpurt.onnxruntime")
    if str(STAND_IN_FOLDER) not in sys.path:
        sys.path.insert(0, str(STAND_IN_FOLDER))
    if sys.modules.get(NAME) is package:
        return
    real_onnxruntime.set_aside()
    # Its tools, such as `onnxruntime.quantization`, are plain Python on top of a session.
    real = real_onnxruntime.find()
    package.__path__[1:] = [*((real and real.submodule_search_locations) or ()), str(STAND_IN_FOLDER / NAME)]
    sys.modules.update({NAME: package, f"{NAME}.capi": package.capi})
    sys.modules.update({f"{NAME}.capi.{name}": getattr(package.capi, name) for name in _INNER_MODULES})
