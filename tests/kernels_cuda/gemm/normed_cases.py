"""Layer norms that are folded into a MatMul. The larger sizes are past the limit at which the GEMM does it all."""

import numpy as np

from tests.cases.table import case
from tests.emulator import SMALL

ROWS = ({"n": 1, "t": 3}, {"n": 2, "t": 29}, {"n": 3, "t": 91}, {"n": 0, "t": 4})


def _in_half(g, width, fill=None):
    """After a product, a norm's input is in 16 bits."""
    return g.MatMul(g.input("n", "t", width, fill=fill), np.eye(width, dtype=np.float32))


def _dense(g, x, before, after):
    return g.Add(g.MatMul(x, g.weight(before, after, fan_in=before)), g.normal(after))


def _norm(g, x, width, scale=1.0, **attributes):
    return g.LayerNormalization(x, (1 + g.normal(width, scale=0.3)) * np.float32(scale), g.normal(width), **attributes)


@case(*ROWS, precisions=("fp16", "bf16"), gpu=SMALL, launches=5)  # One pads rows of 44.
def norm_that_the_residual_reads_too(g):
    normed = _norm(g, _in_half(g, 136), 136)
    return g.Add(_dense(g, g.Gelu(_dense(g, normed, 136, 44)), 44, 136), normed)


@case(*ROWS, precisions=("fp16",), gpu=SMALL, launches=3)
def rms_norm_with_one_reader(g):
    return g.MatMul(g.RMSNormalization(_in_half(g, 40), g.normal(40, scale=300)), g.weight(40, 128, fan_in=40))


@case(*ROWS[1:3], precisions=("fp16",), gpu=SMALL, launches=3)
def rms_norm_of_long_rows(g):
    return g.MatMul(g.RMSNormalization(_in_half(g, 144), g.normal(144)), g.weight(144, 128, fan_in=144))


def _awkward_rows(random, shape, _):
    """Constant rows, zeros, rows far from zero and vast ones, all exact in 16 bits."""
    rows = np.round(random.standard_normal(shape) * 8) / 8
    rows[:, 0::5], rows[:, 1::5] = 3.0, 0.0
    rows[:, 2::5] += 24
    rows[:, 3::5] *= 4096
    return rows


@case(*ROWS[1:3], precisions=("fp16",), gpu=SMALL)
def rows_that_are_constant_or_far_from_zero(g):
    return _dense(g, _norm(g, _in_half(g, 256, _awkward_rows), 256, epsilon=1e-12), 256, 64)


@case(*ROWS[:2], precisions=("fp16",))
def norm_that_is_read_earlier_or_by_the_same_kernel(g):
    x = _in_half(g, 32)
    first, second = _norm(g, x, 32), _norm(g, x, 32)
    return [g.Softmax(first), _dense(g, first, 32, 8), g.Add(_dense(g, second, 32, 32), second)]
