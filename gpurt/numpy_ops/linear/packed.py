"""gpurt's own ops for weights of 2, 4 or 8 bits, with a scale for each block of a row."""

from typing import Literal

import numpy as np

from ..registry import op
from .matmul import matmul_into


def unpack_fields(packed: np.ndarray, bits: int) -> np.ndarray:
    """Along the last axis. Fields fill a byte from its low end."""
    fields = packed[..., None] >> np.arange(0, 8, bits, dtype=np.uint8) & (1 << bits) - 1
    return fields.reshape(*packed.shape[:-1], packed.shape[-1] * (8 // bits))


def pack_fields(fields: np.ndarray, bits: int) -> np.ndarray:
    by_byte = fields.astype(np.uint8).reshape(*fields.shape[:-1], -1, 8 // bits)
    return np.bitwise_or.reduce(by_byte << np.arange(0, 8, bits, dtype=np.uint8), axis=-1)


@op("UnpackWeights", private=True)
def unpack_weights(
    packed: np.ndarray, scales: np.ndarray, zeros: np.ndarray | None = None, *, bits: Literal[2, 4, 8], depth: int
) -> np.ndarray:
    """From [N, bytes] and [N, blocks] to [depth, N]. With no zero points, zero is the middle of the range."""
    weight = unpack_fields(packed, bits).reshape(*scales.shape, -1).astype(np.float32)
    weight -= 1 << bits - 1 if zeros is None else zeros.astype(np.float32)[..., None]
    weight *= scales.astype(np.float32)[..., None]
    return weight.reshape(len(packed), -1)[:, :depth].T.astype(scales.dtype)


@op("PackedMatMul", private=True)
def packed_matmul(
    a: np.ndarray,
    packed: np.ndarray,
    scales: np.ndarray,
    zeros: np.ndarray | None = None,
    *,
    bits: Literal[2, 4, 8],
    depth: int,
    output_dtype: Literal[0, 1] = 0,
) -> np.ndarray:
    weight = unpack_weights(packed, scales, zeros, bits=bits, depth=depth)
    return matmul_into(a, weight.astype(a.dtype, copy=False), output_dtype=output_dtype)


@op("PackedGather", private=True)
def packed_gather(
    indices: np.ndarray,
    packed: np.ndarray,
    scales: np.ndarray,
    zeros: np.ndarray | None = None,
    *,
    bits: Literal[2, 4, 8],
    depth: int,
) -> np.ndarray:
    """The widened rows at these indices. One that is out of range gives zeros."""
    result = np.zeros((*indices.shape, depth), scales.dtype)
    if (is_inside := (indices >= -len(packed)) & (indices < len(packed))).any():
        rows = indices[is_inside]
        zeros = None if zeros is None else zeros[rows]
        result[is_inside] = unpack_weights(packed[rows], scales[rows], zeros, bits=bits, depth=depth).T
    return result
