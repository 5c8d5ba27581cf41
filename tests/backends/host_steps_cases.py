"""Models that cannot be one segment of kernels: fallbacks, sizes that depend on data, and control flow."""

import numpy as np
from onnx import TensorProto

from tests.cases.table import case

SIZES = ({"n": 2, "w": 13}, {"n": 5, "w": 40}, {"n": 1, "w": 3})


@case(*SIZES)
def size_depends_on_data(g):
    x = g.Neg(g.input("n", "w"))
    found = g.Cast(g.NonZero(g.Greater(x, 0.3)), to=TensorProto.FLOAT)
    return g.Mul(found, 0.5), g.Add(x, g.Cast(g.Size(found), to=TensorProto.FLOAT))


@case(*SIZES, host_ops=("Einsum",))
def values_outlive_their_segment(g):
    x = g.Neg(g.input("n", "w"))
    y = x
    for _ in range(3):
        y = g.Add(g.Einsum(y, x, x, equation="ij,ij,ij->ij"), x)
    return y, x


@case({"n": 4, "w": 6}, {"n": 2, "w": 30})
def shape_from_a_kernel(g):
    target = g.input(2, dtype=np.int64, fill=lambda _, __, sizes: [sizes["n"] // 2 + 1, 0])
    return g.Neg(g.Reshape(g.input("n", "w"), g.Sub(target, 1)))


@case({"n": 2, "w": 5, "flag": 1}, {"n": 3, "w": 4, "flag": 0})
def branch_on_data(g):
    x, flag = g.Neg(g.input("n", "w")), g.input(dtype=bool, fill=lambda _, __, sizes: sizes["flag"])
    longer, same = g.subgraph(lambda: g.Concat(x, x, axis=1)), g.subgraph(lambda: g.Relu(x))
    return g.Neg(g.If(g.Not(flag), then_branch=longer, else_branch=same)), x


@case(*SIZES)
def branch_on_a_size(g):
    x = g.input("n", "w")
    is_wide = g.Greater(g.Gather(g.Shape(x), 1), 10)
    return g.If(is_wide, then_branch=g.subgraph(lambda: g.Neg(x)), else_branch=g.subgraph(lambda: g.Transpose(x)))


@case(*SIZES, launches=1)
def branch_known_at_load(g):
    x = g.input("n", "w", 3)
    is_colour = g.Equal(g.Gather(g.Shape(x), 2), 3)
    chosen = g.If(is_colour, then_branch=g.subgraph(lambda: g.Neg(x)), else_branch=g.subgraph(lambda: g.Abs(x)))
    return g.Relu(chosen)


@case(*SIZES)
def loop_that_grows(g):
    x = g.input("n", "w")
    outer = g.Neg(x)

    def turn(counter, condition, carried):
        step = g.Add(outer, g.Cast(counter, to=TensorProto.FLOAT))
        return condition, g.Concat(g.Neg(carried), step, axis=0), step

    body = g.subgraph(turn, (np.int64, ()), (bool, ()), (np.float32, ("rows", "w")))
    return g.Loop(g.Gather(g.Shape(x), 0), np.array(True), x, body=body, outputs=2)


@case({"n": 1, "w": 20}, {"n": 2, "w": 93})
def spectrum_of_a_signal_with_no_axis_for_its_parts(g):
    frames = g.STFT(g.Neg(g.input("n", "w")), np.int64(5), g.normal(20), np.int64(20))
    real = g.Gather(g.Transpose(frames, perm=[0, 2, 1, 3]), 0, axis=3)
    return g.Conv(g.Abs(real), g.weight(8, 11, 1))


def _of_unknown_rank(g, *shape):
    """Whether an open size is 1, and so is squeezed, is not known at load."""
    return g.Squeeze(g.Neg(g.input(1, *shape)))


@case({"n": 2, "w": 6}, {"n": 3, "w": 9}, host_ops=("Conv", "ConvTranspose", "Squeeze"))
def convolutions_give_back_a_rank(g):
    x = _of_unknown_rank(g, "n", 4, "w")
    results = g.Conv(x, g.weight(8, 4, 3)), g.ConvTranspose(x, g.weight(4, 4, 2), group=2)
    return [g.Softmax(each, axis=1) for each in results]


@case({"n": 2, "w": 6}, {"n": 3, "w": 10}, host_ops=("Flatten", "MaxPool", "Squeeze", "Tile", "Transpose"))
def attributes_give_back_a_rank(g):
    x = _of_unknown_rank(g, "n", 4, "w")
    results = g.Transpose(x, perm=[2, 0, 1]), g.MaxPool(x, kernel_shape=[2]), g.Flatten(x), g.Tile(x, [1, 2, 1])
    return [g.Softmax(each, axis=1) for each in results]
