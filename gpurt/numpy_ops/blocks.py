"""Running a formula of many NumPy passes on one cache-sized block at a time."""

from collections.abc import Callable, Iterator

import numpy as np

# A block of float32 and two or three temporaries fit in 512 KB of L2 cache.
BLOCK_ELEMENTS = 1 << 15


def block_slices(count: int, elements_each: int, block_elements: int = BLOCK_ELEMENTS) -> Iterator[slice]:
    """Cut `count` items into runs of about `block_elements` elements, with at least one item in each."""
    step = max(1, block_elements // max(1, elements_each))
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def map_blocks(formula: Callable[[np.ndarray, np.ndarray], object], x: np.ndarray) -> np.ndarray:
    """Apply an elementwise `formula(block, out)` to all of `x`."""
    flat = x.reshape(-1)
    result = np.empty(flat.shape, x.dtype)
    for block in block_slices(flat.size, 1):
        formula(flat[block], result[block])
    return result.reshape(x.shape)
