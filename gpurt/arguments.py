"""Separates the arrays in nested arguments or results from all that is round them."""

from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from gpurt.errors import Error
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
        arrays[name] = item
        return _ARRAY
    if isinstance(item, list | tuple):
        return type(item), tuple([take_apart(each, f"{name}[{index}]", arrays) for index, each in enumerate(item)])
    if isinstance(item, dict):
        return dict, tuple([(key, take_apart(each, f"{name}[{key!r}]", arrays)) for key, each in item.items()])
    if not isinstance(item, Hashable):
        raise Error(f"{name} is a {type(item).__name__}, which is neither an array nor hashable. Pass its parts.")
    # 1, 1.0 and True are equal, and so are 0.0 and -0.0, but they trace differently.
    return None, item, type(item), repr(item) if isinstance(item, float) else None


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
