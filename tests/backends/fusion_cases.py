"""Work that a neighbour's kernel takes over."""

import numpy as np

from tests.cases.table import case
from tests.kernels_cuda.conv.convolution_cases import conv, transposed

IMAGES = ({"n": 2, "h": 5, "w": 7}, {"n": 1, "h": 1, "w": 1}, {"n": 0, "h": 2, "w": 3})
ROWS = ({"n": 3, "t": 5}, {"n": 1, "t": 1}, {"n": 2, "t": 70})


@case(*IMAGES, precisions=("fp16",), launches=5)
def parts_written_into_their_concatenation(g):
    """The last part also writes the padding, which the convolution after it reads."""
    x = g.input("n", 8, "h", "w")
    pooled = g.MaxPool(conv(g, x, 8, 8, (1, 1)), kernel_shape=[3, 3], pads=[1] * 4)
    return conv(g, g.Concat(pooled, g.Relu(conv(g, x, 8, 3, (1, 1))), axis=1), 11, 2, (1, 1))


@case(*IMAGES, launches=7)
def parts_whose_padding_differs_are_copied(g):
    first, last = (g.MaxPool(g.input("n", channels, "h", "w"), kernel_shape=[1, 1]) for channels in (4, 8))
    return g.MaxPool(g.Concat(first, last, axis=1), kernel_shape=[1, 1])


@case({"n": 2, "h": 4, "w": 6}, {"n": 1, "h": 2, "w": 2}, launches=4)
def skip_connection_pooled_where_it_lies(g):
    """As in U-Net, where the parts' sizes are equal but spelled otherwise."""
    x = g.Relu(g.input("n", 8, "h", "w"))
    enlarged = transposed(g, g.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2]), 8, 8, (2, 2), strides=[2, 2])
    return conv(g, g.Concat(x, enlarged, axis=1), 16, 2, (1, 1))


@case({"n": 2, "a": 3, "b": 5}, {"n": 1, "a": 0, "b": 2}, {"n": 3, "a": 9, "b": 0}, launches=5)
def parts_at_open_offsets(g):
    twice, b = g.Neg(g.input("n", "a", 3)), g.input("n", "b", 8)
    return g.Concat(twice, g.MatMul(b, g.weight(8, 3)), g.Abs(g.input("n", "a", 3)), twice, axis=1)


@case(*IMAGES, precisions=("fp32", "fp16"), launches=11)
def dense_block(g):
    """Each layer takes one copy, of the concatenation before, however many parts that has."""
    parts = [conv(g, g.input("n", 8, "h", "w"), 8, 8, (1, 1))]
    for count in range(1, 6):
        parts.append(conv(g, g.Concat(*parts, axis=1) if count > 1 else parts[0], 8 * count, 8, (1, 1)))
    return parts[-1]


@case({"n": 3}, {"n": 0})
def concatenations_that_only_look_like_extensions(g):
    a, b, c = (g.input("n", "n") for _ in range(3))
    first, across = g.Concat(a, b, axis=0), g.Concat(a, b, c, axis=1)
    return first, across, g.Concat(a, c, b, axis=0), g.Concat(c, a, b, axis=0), g.Concat(a, b, c, a, axis=-2)


@case({"n": 9}, {"n": 1}, host_ops=("Unique",))
def part_made_before_the_size_of_the_whole_is_known(g):
    x = g.input("n")
    rows = g.Unique(g.Expand(g.Unsqueeze(g.Floor(x), [1]), [1, 9]), axis=0)  # Too wide for the GPU.
    return g.Concat(g.Neg(x), g.Abs(g.Reshape(rows, [-1])), axis=0)


@case(*IMAGES[:2], precisions=("fp16",), launches=4)
def excitation_by_convolutions(g):
    x = g.input("n", 270, "h", "w")
    hidden = conv(g, g.ReduceMean(x, [2, 3]), 270, 19, (1, 1))
    gate = conv(g, g.Mul(hidden, g.Sigmoid(hidden)), 19, 270, (1, 1))
    return g.Mul(x, g.HardSigmoid(gate))


@case(*IMAGES[:2], launches=3)
def excitation_by_matrices(g):
    x = g.input("n", 13, "h", "w")
    hidden = g.Relu(g.Gemm(g.Flatten(g.GlobalAveragePool(x)), g.weight(1, 13), g.normal(1) + 2, transB=1))
    return g.Mul(x, g.Unsqueeze(g.Sigmoid(g.MatMul(hidden, g.weight(1, 13))), [2, 3]))


@case(*IMAGES, launches=1)
def epilogue_after_a_transpose(g):
    """As in ConvNeXt, with a transpose back so that the result needs no copy."""
    x = g.input("n", "h", "w", 8)
    y = g.Transpose(g.Add(g.MatMul(x, g.weight(8, 5)), g.normal(5)), perm=[0, 3, 1, 2])
    y = g.Add(g.LeakyRelu(g.Mul(g.normal(5, 1, 1), y), alpha=0.3), g.input("n", 5, "h", "w"))
    return g.Transpose(g.Sub(g.input("w"), y), perm=[0, 2, 3, 1])


@case(*ROWS, launches=1)
def epilogue_after_rows_flattened_for_gemm(g):
    """As PyTorch's multi-head attention ends."""
    x = g.input("n", "t", 8)
    steps = g.Transpose(x, perm=[1, 0, 2])
    y = g.Gemm(g.Reshape(steps, [-1, 8]), g.weight(5, 8), g.normal(5), transB=1)
    y = g.Reshape(y, g.Concat(g.Shape(steps, end=2), [-1], axis=0))
    return g.Add(g.Transpose(y, perm=[1, 0, 2]), g.input("n", "t", 5))


@case({"n": 3})
def reshape_that_copies_the_width_of_a_product(g):
    y = g.MatMul(g.Reshape(g.input("n", 2, 8), [-1, 8]), g.weight(8, 2))
    return g.Relu(g.Reshape(y, [-1, 0, 2]))


def _tokens(g, count, *shape):
    return g.input(*shape, dtype=np.int64, fill=lambda random, shape, _: random.integers(-count, count, shape))


@case(*ROWS, {"n": 0, "t": 2}, precisions=("fp16", "fp32"), launches=1)
def embeddings_summed_and_normalised(g):
    words, kinds = (g.Gather(g.normal(count, 40), _tokens(g, count, "n", "t")) for count in (50, 2))
    places = g.Gather(g.normal(70, 40), _tokens(g, 70, 1, "t"))
    return g.LayerNormalization(g.Add(g.Add(words, kinds), places), g.normal(40), g.normal(40))


@case(*ROWS, launches=1)
def lookups_along_other_axes(g):
    x = g.input("n", 7, 11)
    columns = g.Gather(x, _tokens(g, 11, "t"), axis=2)
    return g.Mul(g.Relu(columns), g.GatherElements(x, _tokens(g, 11, "n", 7, "t"), axis=2))


@case(*ROWS, {"n": 1, "t": 4500}, launches=1)
def softmax_of_masked_scores(g):
    return g.Softmax(g.Where(g.input("t", dtype=bool), g.Mul(g.input("n", 3, "t"), 0.5), -30.0))


@case(*ROWS, launches=2)
def sum_that_is_read_again_is_no_prologue(g):
    total = g.Add(g.input("n", "t", 6), g.input("t", 1))
    return g.Add(g.RMSNormalization(total, g.normal(6)), total)


@case(*ROWS, {"n": 2, "t": 0}, precisions=("fp32", "fp16"), launches=1)
def masked_sum_over_tokens(g):
    return g.ReduceSum(g.Mul(g.input("n", "t", 12), g.input("n", "t", 1)), [1])


@case(*ROWS, {"n": 1, "t": 9000}, launches=1)
def largest_distance(g):
    return g.ArgMax(g.Abs(g.Sub(g.input("n", 2, "t"), g.input(2, 1))), axis=2)
