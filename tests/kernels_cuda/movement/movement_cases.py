import numpy as np
from onnx import TensorProto, numpy_helper

from tests.cases.table import case

SIZES = ({"n": 2, "w": 13}, {"n": 1, "w": 1}, {"n": 3, "w": 4})
END = 2**63 - 1


@case(*SIZES, {"n": 0, "w": 3}, launches=1)
def views_cost_no_kernel(g):
    x = g.Unsqueeze(g.Transpose(g.input("n", 6, "w"), perm=[2, 0, 1]), [0])
    return g.Neg(g.Squeeze(g.Slice(x, [1], [5], [3], [2]), [0]))


@case(
    {"n": 2, "h": 37, "w": 70},
    {"n": 1, "h": 64, "w": 32},
    {"n": 3, "h": 1, "w": 1},
    {"n": 1, "h": 5, "w": 0},
    launches=1,
)
def transpose_in_tiles(g):
    return g.Sub(g.Transpose(g.input("n", "h", "w"), perm=[0, 2, 1]), g.input("n", "w", "h"))


@case(*SIZES)
def reshape_after_transpose(g):
    x = g.Transpose(g.input("n", 6, "w"), perm=[0, 2, 1])
    return g.Reshape(x, [0, -1, 3]), g.Reshape(x, [0, 0, 2, 3]), g.Flatten(x, axis=2)


@case(*SIZES)
def slices_past_the_ends(g):
    x = g.input("n", "w")
    bounds = [(2, 10, 1), (-3, END, 1), (-1, -END, -2), (8, 1, -1)]
    return [g.Slice(x, [start], [end], [1], [step]) for start, end, step in bounds]


@case({"n": 2, "a": 3, "b": 5}, {"n": 1, "a": 0, "b": 2})
def concat(g):
    a, b = g.input("n", "a", 3), g.input("n", "b", 3)
    return g.Concat(a, b, a, axis=1)


@case(*SIZES)
def split(g):
    first, second = g.Split(g.input("n", 7, "w"), [3, 4], axis=1, outputs=2)
    return g.Relu(first), second


@case(*SIZES)
def expand_and_tile(g):
    x = g.input("n", 1, "w")
    return g.Expand(x, [2, 1, 3, 1]), g.Tile(x, [2, 3, 2])


@case(*SIZES)
def made_from_sizes(g):
    shape = g.Shape(g.input("n", "w"))
    filled = g.ConstantOfShape(shape, value=numpy_helper.from_array(np.array([7], np.int32)))
    return filled, g.Range(g.Gather(shape, 1), -2, -2), g.Mul(shape, [3, -2])


@case(*SIZES)
def triangles(g):
    x = g.input("n", "w", 5)
    return g.Trilu(x, 1), g.Trilu(x, upper=0)


@case(*SIZES)
def depth_and_space(g):
    x = g.input("n", 8, "w", 3)
    spread = g.DepthToSpace(x, blocksize=2, mode="CRD")
    return g.DepthToSpace(x, blocksize=2), g.SpaceToDepth(spread, blocksize=2)


@case(*SIZES)
def outputs_that_are_inputs_or_constants(g):
    x = g.input("n", "w")
    return g.Identity(x), g.Identity(x), g.Identity(g.normal(3)), g.Cast(x, to=TensorProto.FLOAT)


@case(*SIZES, {"n": 0, "w": 3}, launches=1)
def reshapes_that_cancel_need_no_copy(g):
    """As PyTorch's multi-head attention arranges its heads."""
    x = g.input("n", "w", 24)
    batch, length = g.Shape(x, end=1), g.Shape(x, start=1, end=2)
    part = g.Slice(g.Transpose(x, perm=[1, 0, 2]), [8], [16], [2])
    heads = g.Reshape(part, g.Concat(length, g.Mul(batch, 2), [4], axis=0), allowzero=1)
    return g.Neg(g.Reshape(g.Transpose(heads, perm=[1, 0, 2]), g.Concat(batch, [2], length, [4], axis=0), allowzero=1))


@case(*SIZES)
def reshapes_that_cut_across_axes(g):
    x = g.Reshape(g.Transpose(g.input("n", 3, 4, "w"), perm=[0, 3, 2, 1]), [0, 0, 2, 6])
    return g.Transpose(x, perm=[3, 0, 2, 1]), g.Transpose(g.Reshape(x, [0, 0, 3, 4]), perm=[0, 3, 1, 2]), x


@case({"t": 7}, {"t": 1}, {"t": 0})
def range_of_floats_to_a_size(g):
    x = g.input("t")
    return g.Add(x, g.Range(0.0, g.Cast(g.Size(x), to=TensorProto.FLOAT), 1.0))


@case({"tenths": 73}, {"tenths": 70}, {"tenths": 5})
def range_of_floats_to_a_computed_limit(g):
    limit = g.ReduceMax(g.input(70, fill=lambda _, shape, sizes: np.full(shape, sizes["tenths"] / 10)), keepdims=0)
    return g.Range(1.0, limit, 2.0), g.Range(9.0, limit, -2.0)


@case({"h": 2, "w": 70}, {"h": 3, "w": 65})
def padded_image_that_is_empty_at_a_typical_width(g):
    return g.Conv(g.Slice(g.input(2, 3, "h", "w"), [-100], [-64], [3]), g.weight(4, 3, 1, 1), pads=[0, 1, 0, 1])


@case({"n": 2, "h": 3})
def padded_image_that_is_always_empty(g):
    return g.Conv(g.Slice(g.input("n", 3, "h", 5), [2], [2], [3]), g.weight(4, 3, 1, 1), pads=[0, 1, 0, 1])
