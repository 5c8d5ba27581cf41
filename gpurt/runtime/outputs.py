"""Makes a call's results the caller's own."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..support.errors import Error


def owned(results: Sequence[Any], inputs: Sequence[Any]) -> list[Any]:
    """Copies the results that are constants, or views of an input or of each other."""
    taken = [array for each in inputs for array in (each if isinstance(each, list) else [each])]
    taken = [array for array in taken if isinstance(array, np.ndarray)]
    return [_own(result, taken) for result in results]


def _own(result: Any, taken: list[np.ndarray]) -> Any:
    """Not a closure: a recursive one is a cycle, which would keep `taken` alive until the collector ran."""
    if result is None or isinstance(result, list):
        return result and [_own(item, taken) for item in result]
    array = np.asarray(result)
    usable = array.flags.writeable and array.flags.c_contiguous
    if not usable or any(np.may_share_memory(array, other) for other in taken):
        try:
            array = array.copy()
        except MemoryError as error:  # Until now it may have been a broadcast view.
            raise Error(
                f"There is not enough memory for an output of shape {list(array.shape)}. Check the sizes given."
            ) from error
    taken.append(array)
    return array
