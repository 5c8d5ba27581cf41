"""All that is to be served, checked before any model is loaded."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gpurt.frontends.locate import locate
from gpurt.support.errors import Error
from gpurt.tools.serving import protocol
from gpurt.tools.serving.limits import Limits, as_count, check_name
from gpurt.tools.serving.outline import LOAD_OPTIONS
from gpurt.tools.serving.runner import Recipe

_LIMITS = tuple(field.name for field in dataclasses.fields(Limits))
_PADDING = ("pad", "buckets", "pad_axis")
_KEYS = ("model", "name", "replicas", *_LIMITS, *_PADDING, *LOAD_OPTIONS)


@dataclasses.dataclass(frozen=True)
class Service:
    name: str
    path: Path
    recipe: Recipe
    limits: Limits
    replicas: int | None

    @classmethod
    def of(cls, args: Mapping[str, Any]) -> "Service":
        if not isinstance(args, Mapping) or "model" not in args:
            raise Error(f'Expected a dict such as {{"model": "model.onnx", "name": "encoder"}}, but found {args!r}.')
        if unknown := [key for key in args if key not in _KEYS]:
            raise Error(f"No option is named {unknown[0]!r}. The options are {', '.join(_KEYS)}.")
        check_name(name := args.get("name", "model"))
        if (replicas := args.get("replicas")) is not None:
            replicas = as_count("replicas (--replicas)", replicas)
        limits = Limits(**{key: args[key] for key in _LIMITS if key in args})
        path = locate(args["model"])
        recipe = Recipe.of(path, {key: args[key] for key in LOAD_OPTIONS if key in args}, *map(args.get, _PADDING))
        protocol.model_metadata(name, recipe.outline)  # Raises for a type that the protocol lacks.
        return cls(name, path, recipe, limits, replicas)
