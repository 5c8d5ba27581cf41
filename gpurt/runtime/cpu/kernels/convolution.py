"""Two-dimensional convolutions, as GEMMs over bands of output rows."""

import math

import numpy as np

from gpurt.graph.facts import FLOAT32
from gpurt.numpy_ops.image.convolution import check_weights
from gpurt.numpy_ops.image.windows import Windows, sliding_windows
from gpurt.runtime.cpu.helpers import Lane
from gpurt.runtime.cpu.kernels.depthwise import depthwise
from gpurt.runtime.cpu.kernels.elementwise import PASS_COST
from gpurt.runtime.cpu.kernels.products import MULTIPLY_COST, multiply
from gpurt.runtime.cpu.ops import kernel
from gpurt.runtime.cpu.pieces import dealt, even_slices, tiles
from gpurt.runtime.cpu.recorder import Recorder

_BAND_ELEMENTS = 1 << 16  # Of a band's patches or results, which then stay in cache.
_LEAST_COLUMNS = 512  # BLAS packs the weights anew for every band, which a narrower one would not repay.


def _is_usual(recorder: Recorder, x: np.ndarray, w: np.ndarray, b: np.ndarray | None, filters: int) -> bool:
    has_weights = all(recorder.op.is_constant[1:]) and w.size > 0 and w.flags.c_contiguous
    has_bias = b is None or (b.shape, b.dtype) == ((filters,), FLOAT32)
    return has_weights and has_bias and x.dtype == w.dtype == FLOAT32 and x.ndim == w.ndim == 4


@kernel("Conv")
def convolution(recorder: Recorder, x: np.ndarray, w: np.ndarray, b: np.ndarray | None = None) -> bool:
    if not w.ndim or not _is_usual(recorder, x, w, b, len(w)):
        return False
    get = recorder.op.attributes.get
    group = get("group", 1)
    check_weights(x, w, w.shape[1] * group, group, get("kernel_shape"))
    if group == w[0, 0].size == 1 and not any(get("pads", ())) and set(get("strides", ())) <= {1}:
        out = recorder.output((len(x), len(w), *x.shape[2:]))
        _pointwise(recorder, recorder.dense(x).reshape(*x.shape[:2], -1), w.reshape(len(w), -1), out)
    else:
        placing = (get("strides"), get("dilations"), get("pads"), get("auto_pad", "NOTSET"))
        windows = sliding_windows(x.shape, w.shape[2:], *placing)
        out = recorder.output((len(x), len(w), *windows.output_shape))
        if group == x.shape[1] == len(w) > 1:
            depthwise(recorder, recorder.dense(x), w[:, 0], windows, out)
        else:
            _unfolded(recorder, x, w.reshape(group, len(w) // group, -1), windows, out)
    if b is not None:
        recorder.map(np.add, [out, b[:, None, None]], out, PASS_COST)
    return True


def _pointwise(recorder: Recorder, x: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    (batch, _, pixels), filters = x.shape, len(weights)
    out = out.reshape(batch, filters, pixels)
    if pixels == 1:
        multiply(recorder, x[..., 0], weights.T, out[..., 0])
    elif batch == 1 and pixels < 2 * _LEAST_COLUMNS:
        multiply(recorder, weights, x[0], out[0])
    else:
        count = recorder.count_lanes(batch * pixels * weights.size * MULTIPLY_COST, batch * pixels // 64)
        pieces = tiles((batch, pixels), max(_BAND_ELEMENTS // filters, 2 * _LEAST_COLUMNS), count)
        pieces = [(at[0], slice(None), *at[1:]) for at in pieces]
        recorder.share([[(np.matmul, (weights, x[at], out[at])) for at in share] for share in dealt(pieces, count)])


def _unfolded(recorder: Recorder, x: np.ndarray, weights: np.ndarray, windows: Windows, out: np.ndarray) -> None:
    """Pads the rows that a band reads, copies their windows into a matrix, and multiplies the weights by that."""
    (group, filters, depth), (batch, channels), (vertical, horizontal) = weights.shape, x.shape[:2], windows.axes
    height, width = windows.output_shape
    cost = group * depth * (filters * MULTIPLY_COST + 2 * PASS_COST)
    count = recorder.count_lanes(batch * height * width * cost, batch * height)
    most_rows = max(_BAND_ELEMENTS // (group * depth), _LEAST_COLUMNS) // width
    bands = -(-height // max(1, most_rows))
    bands += -bands % (count // math.gcd(count, batch))
    pieces = [(image, band) for image in range(batch) for band in even_slices(height, bands)]
    most_rows = -(-height // min(bands, height))
    span = (vertical.kernel - 1) * vertical.dilation + 1
    is_padded = windows.padded_shape != x.shape[2:]
    inside = slice(horizontal.before, horizontal.before + horizontal.size)
    results = out.reshape(batch, group, filters, height * width)
    lanes = []
    for share in dealt(pieces, count):
        lane: Lane = []
        patches = recorder.scratch(group * depth * most_rows * width)
        if is_padded:
            padded = recorder.scratch(channels, (most_rows - 1) * vertical.stride + span, horizontal.padded_size)
        every_window = windows.view(padded if is_padded else x)
        for image, band in share:
            rows = band.stop - band.start
            if is_padded:
                top = band.start * vertical.stride - vertical.before
                bottom = top + (rows - 1) * vertical.stride + span
                if not lane or top < 0 or bottom > vertical.size:
                    lane.append((padded.fill, (0,)))
                if (first := max(top, 0)) < (last := min(bottom, vertical.size)):
                    lane.append(
                        (padded[:, first - top : last - top, inside].__setitem__, (..., x[image, :, first:last]))
                    )
            source = every_window[..., :rows, :] if is_padded else every_window[image, ..., band, :]
            matrix = patches[: source.size].reshape(group, depth, -1)
            lane.append((matrix.reshape(source.shape).__setitem__, (..., source)))
            lane.append((np.matmul, (weights, matrix, results[image, ..., band.start * width : band.stop * width])))
        lanes.append(lane)
    recorder.share(lanes)


@kernel("ConvTranspose")
def upsampling(recorder: Recorder, x: np.ndarray, w: np.ndarray, b: np.ndarray | None = None) -> bool:
    """Where windows lie side by side, each tap is a pointwise convolution that fills its own pixels."""
    get = recorder.op.attributes.get
    if w.ndim != 4 or not _is_usual(recorder, x, w, b, w.shape[1]) or get("group", 1) != 1 or get("output_shape"):
        return False
    is_plain = not any((*get("pads", ()), *get("output_padding", ()))) and set(get("dilations", ())) <= {1}
    if not is_plain or get("strides") != w.shape[2:]:
        return False
    check_weights(x, w, len(w), 1, get("kernel_shape"))
    (batch, channels, height, width), (filters, *taps) = x.shape, w.shape[1:]
    x, weights = recorder.dense(x), w.reshape(channels, -1).T
    out = recorder.output((batch, filters, height * taps[0], width * taps[1]))
    targets = out.reshape(batch, filters, height, taps[0], width, taps[1]).transpose(0, 1, 3, 5, 2, 4)
    count = recorder.count_lanes(out.size * (channels * MULTIPLY_COST + 3 * PASS_COST), batch * height)
    bands = -(-height // max(1, max(_BAND_ELEMENTS // len(weights), _LEAST_COLUMNS) // width))
    pieces = [(image, band) for image in range(batch) for band in even_slices(height, bands + -bands % count)]
    lanes = []
    for share in dealt(pieces, count):
        lane: Lane = []
        scratch = recorder.scratch(len(weights) * -(-height // bands) * width)
        for image, band in share:
            target = targets[image, ..., band, :]
            products = scratch[: target.size].reshape(target.shape)
            pixels = x[image, :, band].reshape(channels, -1)
            lane.append((np.matmul, (weights, pixels, products.reshape(len(weights), -1))))
            lane += [(np.copyto, (target[:, :, tap], products[:, :, tap])) for tap in range(taps[1])]
        lanes.append(lane)
    recorder.share(lanes)
    if b is not None:
        recorder.map(np.add, [out, b[:, None, None]], out, PASS_COST)
    return True
