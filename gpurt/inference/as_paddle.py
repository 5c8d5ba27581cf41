"""Stands in for the `paddle` package, for programs such as PaddleX that import `paddle.inference` by name."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from gpurt.device import open_device
from gpurt.support.errors import Error, MissingAttributeError

_PADDLE_VERSION = "3.3.1"  # Whose names are offered. Programs choose their calls by it.


def _module(name: str, **members: Any) -> ModuleType:
    def missing(attribute: str) -> Any:
        raise MissingAttributeError(
            f"{name}.{attribute} is not among the few names that gpurt supplies. It needs real Paddle."
        )

    module = ModuleType(name)
    module.__spec__, module.__path__ = ModuleSpec(name, None, is_package=True), []
    vars(module).update(members, __getattr__=missing)
    return module


def _gpu_count() -> int:
    count = 0
    try:
        while True:
            open_device(count)
            count += 1
    except Error:
        return count


def install_as_paddle() -> None:
    """Makes `import paddle.inference` give this module, with the few other names that PaddleX's runner uses."""
    inference = importlib.import_module("gpurt.inference")
    if "paddle" in sys.modules:
        if sys.modules.get("paddle.inference") is inference:
            return
        raise Error("Paddle is already imported, so gpurt cannot stand in for it. Call install_as_paddle() earlier.")
    chosen: list[str] = []
    queries = {
        "is_compiled_with_cuda": lambda: _gpu_count() > 0,
        "is_compiled_with_rocm": lambda: False,
        "is_compiled_with_xpu": lambda: False,
        "is_compiled_with_custom_device": lambda _: False,
        "get_device": lambda: chosen[0] if chosen else "gpu:0" if _gpu_count() else "cpu",
        "set_device": lambda device: chosen.__setitem__(slice(None), [device]),
    }
    cuda = _module(
        "paddle.device.cuda",
        device_count=_gpu_count,
        get_device_capability=lambda device=0: open_device(device or 0).capability,
    )
    device = _module("paddle.device", cuda=cuda, **queries)
    paddle = _module("paddle", __version__=_PADDLE_VERSION, inference=inference, device=device, **queries)
    sys.modules.update(
        {module.__name__: module for module in (paddle, device, cuda)}, **{"paddle.inference": inference}
    )
