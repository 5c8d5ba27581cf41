"""Lays a product's weights out at load as they will lie in shared memory, so that one bulk copy fills a stage.

It is the copy engine's plain form. A tensor map would do the same for activations, but must be encoded at each size.
"""

import numpy as np

from gpurt.kernels_cuda.gemm.tiles import chunk_elements, chunks_per_step, on_hopper_with
from gpurt.kernels_cuda.launch.site import Target
from gpurt.support.experiments import Experiment


def stages_weights(target: Target) -> bool:
    return on_hopper_with(target, Experiment.BULK_COPIES)


def in_stages(weight: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """From [batches, columns, depth] to [batches, steps, columns, chunks, elements], padded with zeros.

    Columns and chunks are in the orders of `Tiling::column_at` and `Tiling::place`.
    """
    batches, columns, depth = weight.shape
    elements = chunk_elements(dtype)
    chunks = chunks_per_step(depth + -depth % elements, dtype)
    padded = np.pad(weight, [(0, 0), (0, -columns % 32), (0, -depth % (chunks * elements))])
    by_step = padded.reshape(batches, padded.shape[1], -1, chunks, elements).swapaxes(1, 2)
    rows = np.arange(padded.shape[1])
    column_at = rows.reshape(-1, 4, 4, 2).swapaxes(1, 2).reshape(-1, 1)
    chunk_at = np.arange(chunks) ^ (rows % 8 if chunks == 8 else rows // 2 % 4)[:, None]
    return by_step[:, :, column_at, chunk_at]
