"""Two-dimensional depthwise convolution. Unfolding it whole would copy each pixel for every tap, to use it once."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ..blocks import block_slices
from .windows import WindowAxis, Windows

# Output rows in one GEMM. More would multiply more zeros, and fewer would starve BLAS.
_BAND_ROWS = 4
# Channels are unfolded in pieces of this size, so that they stay in cache.
_PIECE_ELEMENTS = 1 << 16
# Rows shorter than this cost more in NumPy's loop set-up than in arithmetic.
SHORT_ROW = 20


def depthwise(x: np.ndarray, w: np.ndarray, windows: Windows) -> np.ndarray | None:
    """One filter of `w`, shaped (channels, height, width), for each channel. None if the general form must do it."""
    if windows.axes[1].count < min(SHORT_ROW, len(w)):
        return _channels_last(x, w, windows)
    result = _banded(x, w, windows)
    # The band's zeros turn one infinity or NaN into NaNs in windows that do not hold it.
    return result if np.isfinite(np.vdot(result, result)) else None


def _channels_last(x: np.ndarray, w: np.ndarray, windows: Windows) -> np.ndarray:
    """Loop along the channels, which are many where an image is small."""
    result = np.empty((*x.shape[:2], *windows.output_shape), x.dtype)
    padded = np.zeros((*windows.padded_shape, len(w)), x.dtype).transpose(2, 0, 1)
    taps, weights = windows.view(padded).transpose(3, 4, 1, 2, 0), np.ascontiguousarray(w.transpose(1, 2, 0))
    for image, output in zip(x, result, strict=True):
        padded[windows.interior] = image
        output[...] = np.einsum("yxijc,ijc->yxc", taps, weights).transpose(2, 0, 1)
    return result


def band_matrices(w: np.ndarray, vertical: WindowAxis, rows: int) -> np.ndarray:
    """For each channel, the matrix from (input row, horizontal tap) to each of `rows` output rows."""
    span = (vertical.kernel - 1) * vertical.dilation + 1
    band = np.zeros((len(w), rows, (rows - 1) * vertical.stride + span, w.shape[2]), w.dtype)
    for row in range(rows):
        band[:, row, row * vertical.stride : row * vertical.stride + span : vertical.dilation] = w
    return band.reshape(len(w), 1, rows, -1)


def _banded(x: np.ndarray, w: np.ndarray, windows: Windows) -> np.ndarray:
    """Unfold along the width only, and slide down the height by multiplying with a banded matrix."""
    vertical, horizontal = windows.axes
    tiles = -(-vertical.count // _BAND_ROWS)
    rows = -(-vertical.count // tiles)
    band = band_matrices(w, vertical, rows)
    # The last tile may run past the last output row, over more zeros.
    height = vertical.padded_size + (tiles * rows - vertical.count) * vertical.stride
    pieces = list(block_slices(len(w), height * horizontal.kernel * horizontal.count, _PIECE_ELEMENTS))
    padded = np.zeros((pieces[0].stop, height, horizontal.padded_size), x.dtype)
    shifted = Windows((horizontal,)).view(padded)
    unfolded = np.empty(shifted.shape, x.dtype)
    channel_step, row_step, *steps = unfolded.strides
    overlapping = as_strided(
        unfolded,
        (len(unfolded), tiles, band.shape[3], horizontal.count),
        (channel_step, row_step * rows * vertical.stride, *steps),
    )
    result = np.empty((*x.shape[:2], tiles, rows, horizontal.count), x.dtype)
    for image, output in zip(x, result, strict=True):
        for piece in pieces:
            count = piece.stop - piece.start
            padded[:count][windows.interior] = image[piece]
            unfolded[:count] = shifted[:count]
            np.matmul(band[piece], overlapping[:count], out=output[piece])
    return np.ascontiguousarray(result.reshape(*x.shape[:2], -1, horizontal.count)[:, :, : vertical.count])
