"""Calls the NumPy function of a user's op, in gpurt and in exported packages."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..support.errors import Error


def call_custom(function: Callable[..., Any], /, *arrays: Any, **attributes: Any) -> tuple[np.ndarray, ...]:
    """Other ops may read the same arrays, so the function cannot write to them."""
    views = [each if each is None else each.view() for each in arrays]
    for view in views:
        if view is not None:
            view.flags.writeable = False
    returned = function(*views, **attributes)
    return tuple(map(np.asarray, returned if isinstance(returned, tuple) else [returned]))


def check_result(name: str, result: np.ndarray, dtype: np.dtype, shape: tuple[int | None, ...]) -> None:
    """A package has no shape rule, only what the rule said at export. None stands for an open size."""
    fits = result.ndim == len(shape) and all(
        size in (None, found) for size, found in zip(shape, result.shape, strict=True)
    )
    if result.dtype != dtype or not fits:
        raise Error(
            f"The op {name!r} gave {result.dtype} {list(result.shape)}, but its shape rule says {dtype} {list(shape)}. "
            "Make them agree, and export the model again."
        )
