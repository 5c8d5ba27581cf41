import numpy as np

from tests.cases.images import channels_last, image
from tests.cases.table import case

OPSET = 21  # ONNX Runtime has no later RoiAlign.
SIZES = ({"n": 2, "h": 9, "w": 12, "r": 6}, {"n": 1, "h": 1, "w": 4, "r": 3})


def regions(g):
    """Some reach far outside the image."""

    def corners(random, shape, sizes):
        return np.sort(random.normal(4, 1, (shape[0], 2, 2)) + random.standard_cauchy((shape[0], 2, 2)) * 6, 1).reshape(
            shape
        )

    owners = g.input("r", dtype=np.int64, fill=lambda random, shape, sizes: random.integers(0, sizes["n"], shape))
    return g.input("r", 4, fill=corners), owners


@case(*SIZES, launches=1, opset=OPSET)
def a_sample_for_each_pixel(g):
    return g.RoiAlign(image(g, 3), *regions(g), output_height=2, output_width=3)


@case(*SIZES, opset=OPSET)
def fixed_samples_channels_last(g):
    options = {"sampling_ratio": 2, "spatial_scale": 0.5, "coordinate_transformation_mode": "output_half_pixel"}
    return g.RoiAlign(channels_last(g, image(g)), *regions(g), output_height=3, output_width=3, **options)
