"""Packs a GEMM's weights at load as they will lie in shared memory, so that one bulk copy fills a stage.

That is TMA without a tensor map. A tensor map would do the same for activations, but must be encoded at each size.
"""

import numpy as np

from gpurt.kernels_cuda.gemm.tiles import chunk_elements, chunks_per_k_block, on_hopper_with
from gpurt.kernels_cuda.launch.site import Target
from gpurt.support.fast_paths import FastPath


def packs_b(target: Target) -> bool:
    return on_hopper_with(target, FastPath.BULK_COPIES)


def pack_b(weight: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """From [batches, N, K] to [batches, K blocks, N, chunks, elements], padded with zeros.

    N and the chunks are in the orders of `Tiling::permuted_n` and `Tiling::swizzled`.
    """
    batches, n, k = weight.shape
    elements = chunk_elements(dtype)
    chunks = chunks_per_k_block(k + -k % elements, dtype)
    padded = np.pad(weight, [(0, 0), (0, -n % 32), (0, -k % (chunks * elements))])
    by_k_block = padded.reshape(batches, padded.shape[1], -1, chunks, elements).swapaxes(1, 2)
    rows = np.arange(padded.shape[1])
    permuted_n = rows.reshape(-1, 4, 4, 2).swapaxes(1, 2).reshape(-1, 1)
    swizzled = np.arange(chunks) ^ (rows % 8 if chunks == 8 else rows // 2 % 4)[:, None]
    return by_k_block[:, :, permuted_n, swizzled]
