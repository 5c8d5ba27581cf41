"""ONNX's standard backend interface: `prepare(model, device).run(inputs)`."""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from onnx.backend.base import BackendRep

from gpurt.build.loading import build
from gpurt.build.settings import choose_settings
from gpurt.device.choosing import find_device
from gpurt.frontends import read_proto
from gpurt.model import Model
from gpurt.support.errors import Error

__all__ = ["PreparedModel", "prepare", "run_model", "supports_device"]


class PreparedModel(BackendRep):
    """Made by `prepare`. Its `model` is a `gpurt.Model`."""

    def __init__(self, model: Model) -> None:
        self.model = model

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes the inputs in order or by name, or the only one as it is. Gives the outputs in order."""
        if isinstance(inputs, Mapping):
            outputs = self.model(**inputs)
        else:
            outputs = self.model(*inputs) if isinstance(inputs, Sequence) else self.model(inputs)
        return (outputs,) if len(self.model.outputs) == 1 else outputs


def prepare(model: onnx.ModelProto, device: str = "CPU", *, precision: str = "fp32", **kwargs: Any) -> PreparedModel:
    """`device` is "CPU", "CUDA" or one such as "CUDA:1". Other keywords, as from ONNX's test runner, are ignored."""
    settings = choose_settings(device.lower(), precision)
    return PreparedModel(Model(build(read_proto(model), settings)))


def run_model(model: onnx.ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any) -> tuple[Any, ...]:
    """Prepares the model, and runs it once."""
    return prepare(model, device, **kwargs).run(inputs)


def supports_device(device: str) -> bool:
    """Whether this machine can run on it."""
    try:
        find_device(device.lower())
    except Error:
        return False
    return True
