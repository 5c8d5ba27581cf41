"""Makes a call's results the caller's own."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..support.errors import Error


def owned(results: Sequence[Any], inputs: Sequence[Any]) -> list[Any]:
    """Copies the results that are constants, or views of an input or of each other."""
    arrays = [array for each in inputs for array in (each if isinstance(each, list) else [each])]
    roots = [_root(array) for array in arrays if isinstance(array, np.ndarray)]
    taken = {id(root): root for root in roots}
    return [_own(result, taken) for result in results]


def _root(array: np.ndarray) -> object:
    """What holds its memory. Comparing these takes a step for each array, where comparing bounds takes one a pair."""
    holder: Any = array
    while (base := holder.obj if isinstance(holder, memoryview) else getattr(holder, "base", None)) is not None:
        holder = base
    return holder


def _own(result: Any, taken: dict[int, object]) -> Any:
    """Not a closure: a recursive one is a cycle, which would keep `taken` alive until the collector ran."""
    if result is None or isinstance(result, list):
        return result and [_own(item, taken) for item in result]
    array = np.asarray(result)
    usable = array.flags.writeable and array.flags.c_contiguous
    if not usable or id(_root(array)) in taken:
        try:
            array = array.copy()
        except MemoryError as error:  # Until now it may have been a broadcast view.
            raise Error(
                f"There is not enough memory for an output of shape {list(array.shape)}. Check the sizes given."
            ) from error
    root = _root(array)
    taken[id(root)] = root
    return array
