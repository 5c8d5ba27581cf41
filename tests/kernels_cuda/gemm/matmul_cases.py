import numpy as np

from tests.cases.table import case
from tests.emulator import AMPERE, SMALL, TURING

ALL = ("fp32", "tf32", "fp16", "bf16")
BOTH = ("fp32", "fp16")


def _layer(g, depth, columns):
    x = g.input("n", "s", depth)
    return g.Add(
        g.Gelu(g.Add(g.MatMul(x, g.weight(depth, columns, fan_in=depth)), g.normal(columns))),
        g.input("n", "s", columns),
    )


@case({"n": 2, "s": 35}, {"n": 1, "s": 1}, {"n": 0, "s": 4}, precisions=ALL, launches=1)
def layer_with_epilogue(g):
    return _layer(g, 72, 80)


@case({"n": 1, "s": 3}, {"n": 1, "s": 130}, {"n": 1, "s": 3}, precisions=BOTH)
def depth_split_among_blocks(g):
    return _layer(g, 1160, 72)


# With two multiprocessors, small matrices reach the large tiles.
for _depth, _columns in [(520, 250), (40, 128), (24, 96), (200, 61), (16, 19)]:
    case({"n": 3, "s": 47}, name=f"large_tile_{_depth}_by_{_columns}", precisions=BOTH, gpu=SMALL)(
        lambda g, depth=_depth, columns=_columns: _layer(g, depth, columns)
    )


@case({"n": 1, "s": 70}, {"n": 41, "s": 128}, precisions=BOTH, gpu=TURING)
def on_turing(g):
    return g.MatMul(g.input("n", "s", 200), g.weight(200, 128, fan_in=200))


@case({"n": 1, "s": 70}, precisions=("fp16",), gpu=AMPERE)
def on_ampere(g):
    return g.MatMul(g.input("n", "s", 200), g.weight(200, 128, fan_in=200))


@case({"n": 5}, {"n": 1}, precisions=BOTH)
def rows_that_are_not_whole_chunks(g):
    return g.Gemm(g.input("n", 13), g.weight(7, 13), g.normal(1, 7), transB=1, alpha=0.5, beta=2.0)


@case({"m": 5, "k": 9, "n": 3}, {"m": 66, "k": 0, "n": 2}, {"m": 2, "k": 300, "n": 70}, precisions=BOTH)
def every_size_open(g):
    return g.Gemm(g.input("k", "m"), g.input("k", "n"), transA=1)


@case({"a": 2, "b": 1, "m": 7}, {"a": 1, "b": 2, "m": 65}, {"a": 2, "b": 2, "m": 1})
def batches_that_broadcast(g):
    return g.MatMul(g.input("a", 3, "m", 8), g.input("b", 1, 8, 5))


@case({"m": 3})
def three_batch_axes(g):
    return g.MatMul(g.input(2, 1, 3, "m", 4), g.input(1, 4, 1, 4, 6))


@case({"n": 2, "s": 9})
def constants_on_either_side(g):
    return g.MatMul(g.weight(3, 6), g.MatMul(g.input("n", 2, 6, 5), g.weight(2, 5, 7)))


@case({"n": 3})
def vectors(g):
    x, v = g.input("n", 2, 8), g.input(8)
    return g.MatMul(x, v), g.MatMul(v, g.Transpose(x, perm=[0, 2, 1])), g.MatMul(v, v)


@case({"n": 3}, host_ops=("MatMul",))
def integers(g):
    return g.MatMul(g.input("n", 4, dtype=np.int32), g.input(4, 2, dtype=np.int32))


@case({"n": 3, "s": 5}, {"n": 1, "s": 70}, launches=2)
def rows_in_the_order_in_which_they_lie(g):
    x = g.Transpose(g.input("n", "s", 8), perm=[1, 0, 2])
    return g.Add(g.MatMul(x, g.weight(8, 8)), g.input("s", "n", 1))
