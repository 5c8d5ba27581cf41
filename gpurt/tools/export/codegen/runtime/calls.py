"""Gives every op one way of returning results and of failing."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpurt.support.errors import Error

REGISTERED: dict[str, Callable[..., Any]] = {}  # The ops that a decorator builds, and that have no name of their own.


def op(name: str, *, random: bool = False) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return lambda function: REGISTERED.setdefault(name, function)


def operator(name: str, function: Callable[..., Any], *, counts_outputs: bool = False) -> Callable[..., Any]:
    """The op gives one result, or a list of as many as its keyword `outputs` asks for."""

    def call(*inputs: Any, outputs: int = 1, **attributes: Any) -> Any:
        if counts_outputs:
            attributes["outputs"] = outputs
        try:
            result = function(*inputs, **attributes)
            if outputs == 1 and type(result) is np.ndarray:
                return result
            results = result if isinstance(result, tuple) else (result,)
            if len(results) < outputs:
                raise ValueError(f"it gives {len(results)} outputs here, but the model takes {outputs}")
        except (ValueError, IndexError, TypeError, OverflowError, MemoryError) as error:
            shapes = ", ".join(str(list(each.shape)) for each in inputs if hasattr(each, "shape"))
            remedy = "Use a smaller input" if isinstance(error, MemoryError) else "Check the sizes and values given"
            raise Error(f"{name} (input shapes {shapes}) failed: {str(error).rstrip('.')}. {remedy}.") from error
        arrays = [np.asarray(each) if isinstance(each, np.generic) else each for each in results[:outputs]]
        return arrays[0] if outputs == 1 else arrays

    return call
