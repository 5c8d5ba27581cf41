"""What the arithmetic of sizes needs beyond Python's operators. Exported packages copy it, so it needs only NumPy."""

from collections.abc import Sequence

import numpy as np


def scaled(size: int, scale: float) -> int:
    """Resize rounds this product to float32, as ONNX Runtime does: 10 * 0.7 is then 7, and not 6."""
    return int(np.float32(size) * np.float32(scale))


def array_of(numbers: Sequence[int], dtype: str, shape: tuple[int, ...]) -> np.ndarray:
    """Numbers that the type cannot hold wrap around, as they would have in the model's own arithmetic."""
    return np.array([number % 2**64 for number in numbers], np.uint64).astype(dtype).reshape(shape)
