"""Packs 16-bit weights in the order in which a warp's lanes give them to `mma` (see fragments.cuh)."""

import numpy as np

MMA_K = 16  # Of a 16-bit mma.
GROUP = 32  # The outputs of four mma tiles.


def padded(array: np.ndarray, *multiples: int) -> np.ndarray:
    return np.pad(array, [(0, -size % multiple) for size, multiple in zip(array.shape, multiples, strict=True)])


def fragments(weight: np.ndarray, run: int = 2) -> np.ndarray:
    """[N, K] as B fragments: [K steps, groups of 32 outputs, pairs of mma tiles, lanes, a lane's 8 numbers].

    `mma` gives a thread 2 columns of each tile. In this order, 4 tiles give it 8 neighbouring outputs.
    A sum may go in any order, so a lane can hold a longer `run` of neighbours along K, which it loads at once.
    """
    weight = padded(weight, GROUP, max(4 * run, MMA_K))
    groups, k_steps = len(weight) // GROUP, weight.shape[1] // MMA_K
    by_register = weight.reshape(len(weight), -1, 4, run // 2, 2).swapaxes(2, 3)
    split = by_register.reshape(groups, 4, 2, 2, 2, k_steps, 2, 4, 2)
    group, receiver, pair, ni, column, k_step, register, holder, half = range(split.ndim)
    ordered = split.transpose(k_step, group, pair, receiver, column, holder, ni, register, half)
    return ordered.reshape(k_steps, groups, 2, 32, 8)
