import numpy as np

from tests.cases.images import SIZES, channels_last, image
from tests.cases.table import case


@case(*SIZES, {"n": 0, "h": 2, "w": 2})
def constant_channels_last(g):
    return channels_last(g, g.Pad(channels_last(g, image(g)), [1, -1, 2, 3], 1.5, [2, 3]))


@case({"n": 2, "t": 3}, {"n": 2, "t": 0}, launches=1)
def zeros_up_to_a_multiple(g):
    x = g.input("n", "t", dtype=np.int64)
    missing = g.Sub([8], g.Mod(g.Shape(x, start=1), [8]))
    return g.Pad(x, g.Concat([1, 0, 0], missing, axis=0))


@case({"h": 4, "w": 5}, {"h": 9, "w": 6})
def repeating_modes(g):
    x = g.input(2, "h", "w")
    return [g.Pad(x, [0, 3, -1, 0, 1, 2], mode=mode) for mode in ("edge", "reflect")]


@case({"h": 4, "w": 5})
def wrap(g):
    return g.Pad(g.input(2, "h", "w"), [0, 3, 1, 0, 1, 2], mode="wrap")
