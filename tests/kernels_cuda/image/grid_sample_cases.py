from tests.cases.images import SIZES, channels_last, image
from tests.cases.table import case


def sampled(mode, padding_mode, align_corners):
    @case(*SIZES, name=f"{mode}_{padding_mode}", launches=1)
    def build(g):
        grid = g.input("n", 5, 6, 2)  # A third of its coordinates lie outside the image.
        return g.GridSample(image(g, 3), grid, mode=mode, padding_mode=padding_mode, align_corners=align_corners)


sampled("linear", "zeros", 0)
sampled("nearest", "border", 1)
sampled("cubic", "reflection", 0)


@case(*SIZES)
def from_channels_last(g):
    x = g.GridSample(channels_last(g, image(g)), g.input("n", 5, 6, 2), padding_mode="reflection", align_corners=1)
    return channels_last(g, x)
