"""What the cases of kernels that work in either layout share."""

import numpy as np

SIZES = ({"n": 2, "h": 7, "w": 9}, {"n": 1, "h": 4, "w": 3})


def channels_last(g, x):
    """The same image, through a window of one pixel. The layout pass stores it channels-last on both sides."""
    return g.MaxPool(x, kernel_shape=[1, 1])


def image(g, channels=10, dtype=np.float32):
    return g.input("n", channels, "h", "w", dtype=dtype)
