"""A session's state in NumPy arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpurt.runtime.executors import Executor
from gpurt.support.errors import Error


class HostMemory:
    def reserve(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        try:
            return np.empty(shape, dtype)
        except (MemoryError, ValueError) as error:
            raise Error(f"There is no memory for a cache of shape {list(shape)}. Use a smaller capacity.") from error

    def upload(self, array: np.ndarray) -> np.ndarray:
        return array.copy()

    def download(self, held: np.ndarray) -> np.ndarray:
        return held

    def run(
        self, executor: Executor, given: Sequence[Any], held: Sequence[Any], carried: int, on_device: bool
    ) -> list[Any]:
        return executor.run([*given, *held])
