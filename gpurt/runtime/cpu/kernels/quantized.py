"""Quantised matrix products, exactly, on float32 BLAS: it adds whole numbers without rounding up to 2^24."""

import numpy as np

from gpurt.graph.facts import BYTES, FLOAT32
from gpurt.runtime.cpu.kernels.elementwise import PASS_COST, ZERO, clip, convert, numbers
from gpurt.runtime.cpu.kernels.products import multiply
from gpurt.runtime.cpu.ops import kernel
from gpurt.runtime.cpu.pieces import even_slices
from gpurt.runtime.cpu.recorder import Recorder

_INT32, _UINT8 = np.dtype(np.int32), np.dtype(np.uint8)
_LARGEST_STEP = 255  # Between a byte and its zero point.
_LARGEST_EXACT = 1 << 24
(_TOP,) = numbers(255)


def _exact_runs(weights: np.ndarray) -> list[slice]:
    """Runs of rows that are short enough for no input to take a column's sum out of the exact range."""
    parts = 1
    while True:
        runs = even_slices(len(weights), parts)
        if all(np.abs(weights[run]).sum(0, np.float64).max() * _LARGEST_STEP <= _LARGEST_EXACT for run in runs):
            return runs
        parts += 1 + parts // 4


def _center(x: np.ndarray, zero_point: np.ndarray, out: np.ndarray) -> None:
    out[...] = x
    np.subtract(out, zero_point.astype(FLOAT32), out)


def _accumulate(x: np.ndarray, out: np.ndarray) -> None:
    np.add(out, x.astype(_INT32), out)


@kernel("MatMulInteger")
def matmul_integer(
    recorder: Recorder, a: np.ndarray, b: np.ndarray, a_zero: np.ndarray | None = None, b_zero: np.ndarray | None = None
) -> bool:
    op = recorder.op
    has_weights = op.is_constant[1] and all(op.is_constant[3:]) and b.ndim == 2 and b.size
    if not has_weights or a.ndim < 2 or a.shape[-1] != len(b) or a.dtype not in BYTES or b.dtype not in BYTES:
        return False
    if a_zero is not None and (a_zero.size != 1 or a_zero.ndim > 1 or a_zero.dtype != a.dtype):
        return False
    if b_zero is not None and b_zero.shape not in ((), (1,), b.shape[1:]):
        return False
    if not op.prepared:
        centered = op.slabs.keep(b)
        centered -= ZERO if b_zero is None else b_zero.astype(FLOAT32)
        op.prepared["weights"] = centered, _exact_runs(centered)
    weights, runs = op.prepared["weights"]
    shape, stays_float = (*a.shape[:-1], b.shape[1]), op.is_read_as_float and len(runs) == 1
    out, rows = recorder.output(shape, FLOAT32 if stays_float else _INT32), recorder.scratch(*a.shape)
    sums = out if stays_float else recorder.scratch(*shape)
    recorder.map(_center, [a, ZERO if a_zero is None else a_zero], rows, 2 * PASS_COST)
    for run in runs:
        multiply(recorder, rows.reshape(-1, len(b))[:, run], weights[run], sums.reshape(-1, b.shape[1]))
        if not stays_float:
            recorder.map(_accumulate if run.start else convert, [sums], out, PASS_COST)
    return True


def _find_range(x: np.ndarray, scale: np.ndarray, zero_point: np.ndarray, offset: np.ndarray) -> None:
    low, high = np.minimum.reduce(x, None, initial=0), np.maximum.reduce(x, None, initial=0)
    scale[...] = (high - low) / 255 if high > low else 1
    zero_point[...] = np.rint(min(max(-low / scale[()], 0), 255))
    offset[...] = zero_point


def _quantize(x: np.ndarray, scale: np.ndarray, offset: np.ndarray, out: np.ndarray) -> None:
    steps = np.divide(x, scale)
    np.add(np.rint(steps, steps), offset, steps)
    out[...] = clip(steps, ZERO, _TOP, steps)


@kernel("DynamicQuantizeLinear")
def dynamic_quantize(recorder: Recorder, x: np.ndarray) -> bool:
    if x.dtype != FLOAT32 or not x.ndim or len(recorder.op.writes) != 3:
        return False
    scale, offset = recorder.output((), FLOAT32, 1), recorder.scratch()
    recorder.call(_find_range, x, scale, recorder.output((), _UINT8, 2), offset)
    recorder.map(_quantize, [x, scale, offset], recorder.output(x.shape, _UINT8), 4 * PASS_COST)
    return True
