import numpy as np

from tests.cases.images import SIZES, channels_last, image
from tests.cases.table import case


def negative(random, shape, sizes):
    return -1 - random.random(shape)


@case(*SIZES, {"n": 0, "h": 3, "w": 3})
def padding_never_wins_a_maximum(g):
    x = g.input("n", 10, "h", "w", fill=negative)
    return channels_last(g, g.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]))


@case(*SIZES)
def dilated_maximum_of_halves(g):
    x = image(g, dtype=np.float16)
    return channels_last(g, g.MaxPool(x, kernel_shape=[2, 2], dilations=[2, 1], strides=[2, 2], ceil_mode=1))


@case(*SIZES)
def averages_at_the_edges(g):
    x, window = image(g), {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 0, 1, 1], "ceil_mode": 1}
    return [g.AveragePool(x, count_include_pad=counts, **window) for counts in (0, 1)]


@case(*SIZES)
def average_with_same_padding_and_epilogue(g):
    x = g.AveragePool(image(g), kernel_shape=[3, 2], strides=[2, 2], auto_pad="SAME_LOWER")
    return channels_last(g, g.Sigmoid(x))


@case({"n": 2, "w": 30})
def long_window_on_a_line(g):
    return g.AveragePool(g.input("n", 3, "w"), kernel_shape=[11], strides=[3], pads=[5, 5])


@case({"n": 1, "h": 4, "w": 4}, host_ops=("MaxPool",))
def indices_of_maxima(g):
    return g.MaxPool(image(g), kernel_shape=[2, 2], outputs=2)


@case({"n": 0, "h": 3, "w": 0}, {"n": 0, "h": 0, "w": 0}, {"n": 2, "h": 3, "w": 1})
def no_images_of_no_width(g):
    return g.AveragePool(g.input("n", 8, "h", "w"), kernel_shape=[1, 2], strides=[2, 2], pads=[0, 0, 0, 1])
