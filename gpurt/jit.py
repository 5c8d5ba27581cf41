"""Layers with several functions over shared weights, as `paddle.jit.save` writes them."""

import os
from collections.abc import Mapping
from typing import Any

from gpurt import options
from gpurt.errors import Error
from gpurt.frontends.paddle.layer import read_layer
from gpurt.model import Model

__all__ = ["Layer", "load"]


def load(prefix: str | os.PathLike[str], device: str = "auto", precision: str = "fp32") -> "Layer":
    """Opens the layer that was saved under this prefix. `device` and `precision` are those of `gpurt.load`."""
    options.check_choices(precision, "native")
    settings = options.Settings(options.find_device(device), precision)
    saved = read_layer(prefix)
    return Layer({name: Model(model, settings) for name, model in saved.functions.items()}, saved.properties)


class _NoSuchMember(Error, AttributeError):
    """So that `hasattr` works too."""


class Layer:
    """Made by `load`. Functions and saved properties are attributes, and each function is a `gpurt.Model`."""

    def __init__(self, functions: Mapping[str, Model], properties: Mapping[str, Any]) -> None:
        self._functions, self._properties = dict(functions), dict(properties)

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        return self.function("forward")(*inputs, **named)

    def function_names(self) -> list[str]:
        return sorted(self._functions)

    def function(self, name: str) -> Model:
        if name not in self._functions:
            raise Error(f"The layer has no function {name!r}. Call one of {self.function_names()}.")
        return self._functions[name]

    def property_names(self) -> list[str]:
        return sorted(self._properties)

    def attribute(self, name: str) -> Any:
        """A saved property, with or without the name of its class and a dot before it."""
        name = name.rpartition(".")[2]
        if name not in self._properties:
            raise Error(f"The layer has no property {name!r}. It has {self.property_names()}.")
        return self._properties[name]

    def eval(self) -> "Layer":
        """A loaded layer is always in evaluation mode. This is here for programs written for Paddle."""
        return self

    def __getattr__(self, name: str) -> Any:
        members = vars(self).get("_properties", {}) | vars(self).get("_functions", {})
        if name not in members:
            raise _NoSuchMember(f"The layer has no function or property {name!r}. It has {sorted(members)}.")
        return members[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._functions, *self._properties]
