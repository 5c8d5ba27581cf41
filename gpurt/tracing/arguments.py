"""Separates the arrays in nested arguments or results from all that is around them."""

import dataclasses
from collections.abc import Hashable, Iterator
from numbers import Number
from typing import Any

import numpy as np

from gpurt.support.errors import Error
from gpurt.tracing import Traced

_ARRAY = ("array",)


def is_array(item: Any) -> bool:
    if isinstance(item, np.ndarray | np.generic | Traced):
        return True
    protocols = ("__dlpack__", "__cuda_array_interface__", "__array__")
    return not isinstance(item, type) and any(hasattr(item, name) for name in protocols)


def take_apart(item: Any, name: str, arrays: dict[str, Any]) -> Hashable:
    """Adds the arrays, each named by its path. What it gives is equal only for arguments that trace alike."""
    if is_array(item):
        while name in arrays:  # As for the first of `*rest`, after a list called `args`.
            name += "'"
        arrays[name] = item
        return _ARRAY
    if isinstance(item, list | tuple):
        return type(item), tuple([take_apart(each, f"{name}[{index}]", arrays) for index, each in enumerate(item)])
    if isinstance(item, dict):
        entries = tuple([(key, take_apart(each, f"{name}[{key!r}]", arrays)) for key, each in item.items()])
        return dict, entries, tuple(map(_form, item))
    if not isinstance(item, Hashable):
        raise Error(f"{name} is a {type(item).__name__}, which is neither an array nor hashable. Pass its parts.")
    return None, item, _form(item)


def _form(item: Any) -> Any:
    """What `==` overlooks. 1, 1.0 and True are equal, and so are 0.0 and -0.0, but they trace differently."""
    kind = type(item)
    if item is None or isinstance(item, int | str):
        return kind
    if isinstance(item, Number | np.generic):
        return kind, repr(item)
    if isinstance(item, tuple | frozenset):
        return kind, *map(_form, item)
    if dataclasses.is_dataclass(kind) and kind.__eq__ is not object.__eq__:
        return kind, *(_form(getattr(item, each.name)) for each in dataclasses.fields(kind) if each.compare)
    return kind


def put_together(outline: Any, arrays: Iterator[Any]) -> Any:
    if outline is _ARRAY:
        return next(arrays)
    kind, content = outline[:2]
    if kind is None:
        return content
    if kind is dict:
        return {key: put_together(each, arrays) for key, each in content}
    parts = [put_together(each, arrays) for each in content]
    return kind(*parts) if hasattr(kind, "_fields") else kind(parts)
