"""Calls two functions of a layer that paddle.jit.save wrote.

python saved_layer.py PREFIX [--gpu]
"""

import sys

import numpy as np

from gpurt import jit


def call_both(prefix, use_gpu):
    layer = jit.load(prefix, device="cuda" if use_gpu else "cpu")
    print(layer.function_names())
    x = np.full((2, 4), 2.0, np.float32)
    return layer.forward(x), layer.infer(x)


if __name__ == "__main__":
    print(*call_both(sys.argv[1], "--gpu" in sys.argv), sep="\n")
