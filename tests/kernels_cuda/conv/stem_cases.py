"""First convolutions, which read the caller's image as it is."""

import numpy as np

from tests.cases.table import case
from tests.emulator import SMALL, TURING
from tests.kernels_cuda.conv.convolution_cases import conv

# On the small GPU, a block takes several of the first size's tiles.
SIZES = ({"n": 3, "h": 37, "w": 35}, {"n": 1, "h": 4, "w": 5}, {"n": 0, "h": 8, "w": 8})
ONE_KERNEL = {"launches": 1, "precisions": ("fp16",), "gpu": SMALL}


@case(*SIZES, **ONE_KERNEL)
def seven_by_seven(g):
    return g.Relu(conv(g, g.input("n", 3, "h", "w"), 3, 64, (7, 7), strides=[2, 2], pads=[3] * 4))


@case(*SIZES, **ONE_KERNEL | {"launches": 2})
def bytes_with_channels_last_normalised_on_the_way(g):
    """The padding is zeros after the normalisation."""
    x = g.Cast(g.Transpose(g.input("n", "h", "w", 3, dtype=np.uint8), perm=[0, 3, 1, 2]), to=1)
    x = g.Div(g.Sub(x, g.normal(3, 1, 1) + 5), abs(g.normal(3, 1, 1)) + 2)
    return g.MaxPool(conv(g, x, 3, 21, (3, 3), strides=[2, 1], auto_pad="SAME_UPPER"), kernel_shape=[1, 1])


@case(*SIZES, **ONE_KERNEL | {"precisions": ("bf16",)})
def patches_with_many_filters(g):
    return conv(g, g.input("n", 4, "h", "w"), 4, 150, (4, 4), strides=[4, 4])


@case(*SIZES[:2], **ONE_KERNEL | {"launches": None, "gpu": TURING})
def grey_image_that_is_also_read_elsewhere(g):
    x = g.Tanh(g.input("n", 1, "h", "w"))
    return g.Add(conv(g, x, 1, 8, (2, 5), pads=[1, 3, 0, 1]), x)
