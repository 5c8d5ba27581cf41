"""Matrix products."""

import math

import numpy as np

from gpurt.graph.facts import FLOAT32
from gpurt.runtime.cpu.ops import kernel
from gpurt.runtime.cpu.pieces import dealt, even_slices, tiles
from gpurt.runtime.cpu.recorder import Recorder

MULTIPLY_COST = 0.025  # Rough nanoseconds for one multiplication and addition in a GEMM.
_FEW_ROWS = 48  # Such a product mostly reads its weights. BLAS's own threads, which spin, share that better than ours.
_ROWS_PER_READ = 8  # Reading the weights takes as long as multiplying this many rows.


def for_blas(recorder: Recorder, x: np.ndarray) -> np.ndarray:
    """NumPy calls BLAS only for matrices with a dense axis."""
    strides = x.strides[-2:]
    return x if x.itemsize in strides and min(strides) > 0 else recorder.dense(x)


def multiply(recorder: Recorder, a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    """For two matrices. Each lane packs the whole of one of them, so the larger is the one that is cut."""
    rows, columns = out.shape
    nanoseconds = max(rows, _ROWS_PER_READ) * b.size * MULTIPLY_COST
    count = recorder.count_gemm_lanes(nanoseconds, max(out.shape) // 16, suits_blas=rows < _FEW_ROWS)
    if count == 1:
        recorder.call(np.matmul, a, b, out)
    elif rows >= columns:
        recorder.share([[(np.matmul, (a[part], b, out[part]))] for part in even_slices(rows, count)])
    else:
        recorder.share([[(np.matmul, (a, b[:, part], out[:, part]))] for part in even_slices(columns, count)])


@kernel("MatMul")
def matmul(recorder: Recorder, a: np.ndarray, b: np.ndarray) -> bool:
    if not a.dtype == b.dtype == FLOAT32 or min(a.ndim, b.ndim) < 2 or a.shape[-1] != b.shape[-2] or not b.size:
        return False
    if b.ndim == 2:
        rows = for_blas(recorder, a) if a.ndim == 2 else recorder.dense(a).reshape(-1, len(b))
        out = recorder.output((*a.shape[:-1], b.shape[1]))
        multiply(recorder, rows, for_blas(recorder, b), out.reshape(len(rows), -1))
        return True
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b, out = for_blas(recorder, a), for_blas(recorder, b), recorder.output((*batch, a.shape[-2], b.shape[-1]))
    if math.prod(batch) == 1:
        multiply(recorder, *(each.reshape(each.shape[-2:]) for each in (a, b, out)))
        return True
    nanoseconds = out.size * a.shape[-1] * MULTIPLY_COST
    count = recorder.count_gemm_lanes(nanoseconds, math.prod(batch), suits_blas=a.shape[-2] < _FEW_ROWS)
    if count == 1:
        recorder.call(np.matmul, a, b, out)
        return True
    a, b = (np.broadcast_to(each, batch + each.shape[-2:]) for each in (a, b))
    shares = dealt(tiles(batch, math.prod(batch), count), count)
    recorder.share([[(np.matmul, (a[at], b[at], out[at])) for at in share] for share in shares])
    return True
