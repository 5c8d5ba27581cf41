"""Layers with several functions over shared weights: gpurt's own, and those that `paddle.jit.save` writes."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gpurt.build.loading import build
from gpurt.build.settings import choose_settings
from gpurt.compiled import Compiled
from gpurt.frontends import layer_file
from gpurt.frontends.paddle.layer import read_layer
from gpurt.kernels_cuda.launch.site import Storage
from gpurt.model import Model
from gpurt.support.errors import Error, MissingAttributeError

__all__ = ["Layer", "load", "save"]


def load(prefix: str | os.PathLike[str], device: str = "auto", precision: str = "fp32") -> "Layer":
    """Opens a file from `save`, or Paddle's files under this prefix. The options are those of `gpurt.load`."""
    settings = choose_settings(device, precision)
    path = Path(os.path.expanduser(prefix)) if isinstance(prefix, str | os.PathLike) else None
    saved = layer_file.read(path) if path is not None and layer_file.is_layer_file(path) else read_layer(prefix)
    storage = Storage()  # So that the functions share their weights.
    functions = {name: Model(build(each, settings, storage)) for name, each in saved.functions.items()}
    return Layer(functions, saved.properties)


def save(
    layer: "Layer | Model | Compiled | Mapping[str, Model | Compiled]",
    path: str | os.PathLike[str],
    *,
    properties: Mapping[str, Any] | None = None,
) -> None:
    """Writes functions by name to one file, with equal weights once. A lone function is named "forward".

    A function is a model, or a compiled function that has been called in just one way; `trace` picks one of several.
    """
    if not isinstance(path, str | os.PathLike):
        raise Error(f"Expected a path after the functions, but found a {type(path).__name__}. Write save(layer, path).")
    functions: Mapping[str, Any] = layer if isinstance(layer, Mapping) else {"forward": layer}
    if isinstance(layer, Layer):
        functions, properties = layer._functions, layer._properties | dict(properties or {})
    if not functions:
        raise Error("Expected at least one function to save, but found none. Pass a dict of them by name.")
    graphs = {}
    for name, function in functions.items():
        model = _only_model(name, function) if isinstance(function, Compiled) else function
        if not isinstance(name, str) or not isinstance(model, Model) or model._lowered is None:
            raise Error(f"Expected a native model or a compiled function under a name, but {name!r} is {function!r}.")
        graphs[name] = model._lowered.graph, list(model.outputs)
    layer_file.write(Path(os.path.expanduser(path)), graphs, dict(properties or {}))


def _only_model(name: str, function: Compiled) -> Model:
    if len(function._programs) != 1 or not function._programs[0].models:
        raise Error(f"{name!r} has {len(function._programs)} traces, not one. Save function.trace(*arguments) instead.")
    return min(function._programs[0].models, key=lambda each: len(each[0]))[1]  # The one that assumes least.


class Layer:
    """Made by `load`. Functions and saved properties are attributes, and each function is a `gpurt.Model`."""

    def __init__(self, functions: Mapping[str, Model], properties: Mapping[str, Any]) -> None:
        self._functions, self._properties = dict(functions), dict(properties)

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """Calls `forward`."""
        return self.function("forward")(*inputs, **named)

    def function_names(self) -> list[str]:
        """The functions that it has, sorted."""
        return sorted(self._functions)

    def function(self, name: str) -> Model:
        """One of them, as a `gpurt.Model`."""
        if name not in self._functions:
            raise Error(f"The layer has no function {name!r}. Call one of {self.function_names()}.")
        return self._functions[name]

    def property_names(self) -> list[str]:
        """The saved properties that it has, sorted."""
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
            raise MissingAttributeError(f"The layer has no function or property {name!r}. It has {sorted(members)}.")
        return members[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._functions, *self._properties]
