"""Data as Python source. Whatever comes from a model enters generated code through here, and so stays data."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from gpurt.support.errors import Error


def literal(value: Any) -> str:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    if value is None or type(value) in (bool, int, float, str, bytes):
        return repr(value)
    if isinstance(value, tuple):
        return tuple_of(map(literal, value))
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, np.dtype):
        return f"np.dtype({value.name!r})"
    raise Error(
        f"The model has an attribute of type {type(value).__name__}, which code cannot hold. Run it with gpurt."
    )


def tuple_of(items: Iterable[str]) -> str:
    texts = list(items)
    return f"({texts[0]},)" if len(texts) == 1 else f"({', '.join(texts)})"


def listing(name: str, rows: Iterable[str]) -> str:
    """An assignment of a tuple, with a row on each line."""
    return "\n".join([f"{name} = (", *(f"    {row}," for row in rows), ")"])


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]
