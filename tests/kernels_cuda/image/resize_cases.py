import numpy as np

from tests.cases.images import SIZES, channels_last, image
from tests.cases.table import case

# With these, coordinates fall within a rounding error of a boundary between pixels.
PAIRS = [
    {"h": h, "w": w, "out_h": out_h, "out_w": out_w}
    for h, w, out_h, out_w in [(7, 14, 38, 19), (18, 7, 39, 4), (5, 9, 1, 9), (1, 6, 3, 1), (4, 4, 4, 4)]
]


@case(*SIZES, {"n": 0, "h": 2, "w": 2})
def doubled_and_added_as_in_a_pyramid(g):
    x = channels_last(g, image(g, dtype=np.float16))
    modes = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    doubled = g.Resize(x, None, [1.0, 1.0, 2.0, 2.0], **modes)
    return channels_last(g, g.Add(doubled, g.normal(10, 1, 1).astype(np.float16)))


@case(*SIZES)
def linear_by_fractions_channels_last(g):
    return channels_last(g, g.Resize(channels_last(g, image(g)), None, [1.7, 0.7], axes=[2, 3], mode="linear"))


def to_given_sizes(mode, transformation, **attributes):
    @case(*PAIRS, name="_".join([mode, transformation, *map(str, attributes.values())]), launches=1)
    def build(g):
        x, sizes = g.input(1, 2, "h", "w"), g.Shape(g.input(1, 2, "out_h", "out_w"))
        return g.Resize(x, None, None, sizes, mode=mode, coordinate_transformation_mode=transformation, **attributes)


to_given_sizes("nearest", "half_pixel", nearest_mode="round_prefer_floor")
to_given_sizes("nearest", "asymmetric", nearest_mode="round_prefer_ceil")
to_given_sizes("nearest", "align_corners", nearest_mode="ceil")
to_given_sizes("linear", "pytorch_half_pixel")
to_given_sizes("linear", "align_corners")
to_given_sizes("cubic", "half_pixel")
to_given_sizes("cubic", "asymmetric", cubic_coeff_a=-0.5, exclude_outside=1)


@case({"n": 2, "w": 7})
def symmetric_on_a_line(g):
    modes = {"mode": "linear", "coordinate_transformation_mode": "half_pixel_symmetric"}
    return g.Resize(g.input("n", 3, "w"), None, [1.0, 1.0, 2.3], **modes)


@case({"n": 1, "h": 3, "w": 3}, host_ops=("Resize",))
def along_channels(g):
    return g.Resize(image(g), None, [1.0, 2.0, 1.0, 1.0])
