"""Memory for prepared weights. NumPy asks for huge pages only for large arrays, so several weights share one."""

import threading

import numpy as np

_SLAB_ELEMENTS = 1 << 23  # Pages that are never written cost nothing.
_LEAST_ELEMENTS = 1 << 16


class Slabs:
    def __init__(self) -> None:
        self._free, self._lock = np.empty(0, np.float32), threading.Lock()

    def keep(self, weights: np.ndarray) -> np.ndarray:
        """A float32 copy."""
        if not _LEAST_ELEMENTS <= weights.size <= _SLAB_ELEMENTS // 8:
            return weights.astype(np.float32, order="C")
        with self._lock:
            if len(self._free) < weights.size:
                self._free = np.empty(_SLAB_ELEMENTS, np.float32)
            place, self._free = self._free[: weights.size].reshape(weights.shape), self._free[weights.size :]
        place[...] = weights
        return place
