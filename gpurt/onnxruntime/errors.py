"""The classes that ONNX Runtime raises. Each is a `gpurt.Error` too."""

import builtins
import functools
from typing import Any

from gpurt.support import real_onnxruntime
from gpurt.support.errors import Error


class Status(Error):
    """If the real package is imported as well, a handler for its class of the same name catches this too."""

    code, code_name = 1, "FAIL"

    def __init_subclass__(cls, code: int = 0, name: str = "") -> None:
        if code:
            cls.code, cls.code_name = code, name

    def __new__(cls, *arguments: Any) -> "Status":
        real = getattr(real_onnxruntime.imported("capi.onnxruntime_pybind11_state"), cls.__name__, None)
        own: type = cls
        return super().__new__(cls if real is None or issubclass(cls, real) else _joined(own, real), *arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return globals().get(type(self).__name__, type(self)), self.args

    def __str__(self) -> str:
        return f"[ONNXRuntimeError] : {self.code} : {self.code_name} : {super().__str__()}"


@functools.cache
def _joined(own: type, real: type) -> type[Status]:
    return type(own.__name__, (own, real), {"__module__": __name__})


class Fail(Status, code=1, name="FAIL"):
    """A model cannot be loaded, or an op cannot run on its inputs."""


class InvalidArgument(Status, code=2, name="INVALID_ARGUMENT"):
    """A feed has a wrong name, type or shape, or an index is out of range."""


class NoSuchFile(Status, code=3, name="NO_SUCHFILE"):
    """There is no model at the path."""


class InvalidProtobuf(Status, code=7, name="INVALID_PROTOBUF"):
    """The file is not an ONNX model."""


class NotImplemented(Status, code=9, name="NOT_IMPLEMENTED"):
    """An option would change the answer, and gpurt cannot honour it."""


class InvalidGraph(Status, code=10, name="INVALID_GRAPH"):
    """The model breaks ONNX's rules."""


class EPFail(Status, code=11, name="EP_FAIL"):
    """No provider in the list can be used."""


# gpurt never raises these, but applications import them.
class NoModel(Status, code=4, name="NO_MODEL"): ...


class EngineError(Status, code=5, name="ENGINE_ERROR"): ...


class RuntimeException(Status, code=6, name="RUNTIME_EXCEPTION"): ...


class ModelLoaded(Status, code=8, name="MODEL_LOADED"): ...


class ModelLoadCanceled(Status, code=12, name="MODEL_LOAD_CANCELED"): ...


class ModelRequiresCompilation(Status, code=13, name="MODEL_REQUIRES_COMPILATION"): ...


class NotFound(Status, code=14, name="NOT_FOUND"): ...


class DeviceReset(Status, code=15, name="DEVICE_RESET"): ...


# Where ONNX Runtime raises one of Python's own.
class ValueError(Error, builtins.ValueError): ...


class TypeError(Error, builtins.TypeError): ...


class RuntimeError(Error, builtins.RuntimeError): ...
