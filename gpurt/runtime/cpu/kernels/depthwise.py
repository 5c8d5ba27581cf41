"""Depthwise convolution: shifted copies of each row, times a banded matrix that slides the filter down them."""

import math

import numpy as np
from numpy.lib.stride_tricks import as_strided

from gpurt.numpy_ops.image.depthwise import SHORT_ROW, band_matrices
from gpurt.numpy_ops.image.windows import WindowAxis, Windows
from gpurt.runtime.cpu.helpers import Lane
from gpurt.runtime.cpu.kernels.elementwise import PASS_COST
from gpurt.runtime.cpu.pieces import dealt, even_slices
from gpurt.runtime.cpu.recorder import Recorder

_TILE_ROWS = 4  # Output rows in one GEMM. More would multiply more zeros, and fewer would starve BLAS.
_MOST_ROWS_AT_ONCE = 7  # An image this low takes one GEMM, which leaves out the padding above and below.
_PIECE_ELEMENTS = 1 << 17


def depthwise(recorder: Recorder, x: np.ndarray, w: np.ndarray, windows: Windows, out: np.ndarray) -> None:
    """`w` has the shape (channels, height, width)."""
    is_narrow = windows.axes[1].count < min(SHORT_ROW, len(w))
    count = recorder.count_lanes(out.size * (w[0].size + 2) * PASS_COST, len(w))
    recorder.share((_channels_last if is_narrow else _banded)(recorder, x, w, windows, out, count))


def _channels_last(
    recorder: Recorder, x: np.ndarray, w: np.ndarray, windows: Windows, out: np.ndarray, count: int
) -> list[Lane]:
    """Loops along the channels, which are many where an image is small."""
    if "channels last" not in recorder.op.prepared:
        recorder.op.prepared["channels last"] = np.ascontiguousarray(w.transpose(1, 2, 0))
    lanes = []
    for part in even_slices(len(w), count):
        weights, channels = recorder.op.prepared["channels last"][..., part], part.stop - part.start
        padded = recorder.scratch(*windows.padded_shape, channels).transpose(2, 0, 1)
        sums, taps = recorder.scratch(*windows.output_shape, channels), windows.view(padded).transpose(3, 4, 1, 2, 0)
        lane: Lane = [(padded.fill, (0,))]
        for image, output in zip(x[:, part], out[:, part], strict=True):
            lane.append((np.copyto, (padded[windows.interior], image)))
            lane.append((_sum_taps, (taps, weights, sums)))
            lane.append((np.copyto, (output, sums.transpose(2, 0, 1))))
        lanes.append(lane)
    return lanes


def _sum_taps(taps: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    np.einsum("yxijc,ijc->yxc", taps, weights, out=out)


def _banded(
    recorder: Recorder, x: np.ndarray, w: np.ndarray, windows: Windows, out: np.ndarray, count: int
) -> list[Lane]:
    (batch, channels), (vertical, horizontal) = x.shape[:2], windows.axes
    width, taps = horizontal.count, horizontal.kernel
    is_low = vertical.count <= _MOST_ROWS_AT_ONCE
    rows = vertical.count if is_low else _TILE_ROWS
    tiles, left_over = divmod(vertical.count, rows)
    height, top = (vertical.size, 0) if is_low else (vertical.padded_size, vertical.before)
    band = _band(recorder, w, vertical, rows, is_low)
    last_band = _band(recorder, w, vertical, left_over, False)[:, 0] if left_over else None

    fitting = max(1, _PIECE_ELEMENTS // (height * taps * width))
    parts = -(-channels // fitting)
    parts += -parts % (count // math.gcd(count, batch))
    most_channels = -(-channels // min(parts, channels))
    images = even_slices(batch, -(-batch // max(1, min(fitting // most_channels, batch // count))))
    most_images = max(each.stop - each.start for each in images)
    pieces = [(some, part) for some in images for part in even_slices(channels, parts)]
    shifts = [(tap, *columns) for tap in range(taps) if (columns := _columns(horizontal, tap))]
    tiled_out = out[:, :, : tiles * rows].reshape(batch, channels, tiles, rows, width)
    lanes = []
    for share in dealt(pieces, count):
        unfolded = recorder.scratch(most_images, most_channels, height, taps, width)
        *outer, row_step, tap_step, step = unfolded.strides
        tile_step = row_step * rows * vertical.stride
        tiled = as_strided(
            unfolded, (*unfolded.shape[:2], tiles, band.shape[3], width), (*outer, tile_step, tap_step, step)
        )
        copies = [(unfolded[:, :, top : top + vertical.size, tap, to], x[..., source]) for tap, to, source in shifts]
        lane: Lane = [(unfolded.fill, (0,))]
        for at in share:
            own = (slice(at[0].stop - at[0].start), slice(at[1].stop - at[1].start))
            lane += [(np.copyto, (target[own], source[at])) for target, source in copies]
            lane.append((np.matmul, (band[at[1]], tiled[own], tiled_out[at])))
            if last_band is not None:
                rest = unfolded[own][:, :, tiles * rows * vertical.stride :].reshape(*out[at].shape[:2], -1, width)
                lane.append(
                    (np.matmul, (last_band[at[1]], rest[:, :, : last_band.shape[2]], out[at][:, :, -left_over:]))
                )
            lane.append((_mend, (x[at], w[at[1]], windows, out[at])))
        lanes.append(lane)
    return lanes


def _band(recorder: Recorder, w: np.ndarray, vertical: WindowAxis, rows: int, is_unpadded: bool) -> np.ndarray:
    key = (rows, vertical.before, vertical.size) if is_unpadded else rows
    if key not in recorder.op.prepared:
        band = band_matrices(w, vertical, rows)
        if is_unpadded:
            wanted = vertical.size * w.shape[2]
            band = band[..., vertical.before * w.shape[2] :][..., :wanted]
            band = np.pad(band, [(0, 0)] * 3 + [(0, wanted - band.shape[3])])
        recorder.op.prepared[key] = band
    return recorder.op.prepared[key]


def _columns(axis: WindowAxis, tap: int) -> tuple[slice, slice] | None:
    """The windows in which that tap is inside the image, and the columns that it then reads."""
    offset = tap * axis.dilation - axis.before
    first, stop = max(0, -(offset // axis.stride)), min(axis.count, (axis.size - 1 - offset) // axis.stride + 1)
    if first >= stop:
        return None
    return slice(first, stop), slice(first * axis.stride + offset, (stop - 1) * axis.stride + offset + 1, axis.stride)


def _mend(x: np.ndarray, w: np.ndarray, windows: Windows, out: np.ndarray) -> None:
    """The band's zeros turn one infinity or NaN into NaNs in windows that do not hold it."""
    if not math.isfinite(np.vdot(out, out)):
        np.einsum("ncijyx,cij->ncyx", windows.view(windows.pad(x)), w, out=out)
