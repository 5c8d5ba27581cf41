import numpy as np

from tests.cases.images import SIZES, channels_last, image
from tests.cases.table import case


def masked(value):
    """Large scores, of which about half are masked, but never the last."""

    def fill(random, shape, sizes):
        hidden = (random.random(shape) < 0.5) & (np.arange(shape[-1]) < shape[-1] - 1)
        return np.where(hidden, value, 1000 + 3 * random.standard_normal(shape))

    return fill


@case(*({"n": 3, "t": length} for length in (1, 64, 65, 512, 513, 5000, 0)), {"n": 0, "t": 4}, launches=1)
def any_length_with_infinite_masks(g):
    return g.Softmax(g.input("n", "t", fill=masked(-np.inf)))


@case({"n": 70}, launches=1)
def two_classes(g):
    return g.Softmax(g.input("n", 2))


@case({"t": 2}, launches=1)
def wide_head_of_halves(g):
    return g.Softmax(g.input("t", 18710, dtype=np.float16))


@case({"n": 4}, launches=1)
def rows_masked_with_the_lowest_float(g):
    def fill(random, shape, sizes):
        scores = masked(np.finfo(np.float32).min)(random, shape, sizes)
        scores[0] = np.finfo(np.float32).min
        return scores

    return g.Softmax(g.input("n", 37, fill=fill))


@case({"n": 2, "w": 19}, launches=1)
def logarithm_along_a_middle_axis(g):
    return g.Neg(g.LogSoftmax(g.input("n", 40, "w"), axis=1))


@case({"t": 3}, {"t": 300}, launches=1)
def open_first_axis(g):
    return g.Softmax(g.input("t", 5), axis=0)


@case(*SIZES)
def over_channels_last(g):
    return channels_last(g, g.Softmax(channels_last(g, image(g)), axis=1))
