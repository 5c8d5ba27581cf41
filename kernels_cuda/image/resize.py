"""Resize along the last two axes."""

from gpurt.graph.facts import Operation
from gpurt.kernels_cuda.image.image import TAPS, image_launches
from gpurt.kernels_cuda.launch.launcher import launcher, needs_floats
from gpurt.kernels_cuda.launch.site import Site
from gpurt.plan.steps import Launch

# In the order of the enums in resize.cu.
_TRANSFORMATIONS = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric")
_ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")


def _modes(operation: Operation) -> tuple[str, str, str]:
    return (
        operation.attribute("mode", "nearest"),
        operation.attribute("coordinate_transformation_mode", "half_pixel"),
        operation.attribute("nearest_mode", "round_prefer_floor"),
    )


def _scales(operation: Operation) -> list[float]:
    """For each axis; 0 where the scale follows from the sizes."""
    scales = [0.0] * operation.rank()
    if not operation.has(3) or operation.shape(3) == (0,):
        axes = operation.attribute("axes") or range(operation.rank())
        for axis, scale in zip(axes, operation.fixed(2).tolist(), strict=True):
            scales[axis] = scale
    return scales


def _declines(operation: Operation) -> str | None:
    for mode, known in zip(_modes(operation), (TAPS, _TRANSFORMATIONS, _ROUNDINGS), strict=True):
        if mode not in known:
            return f"its kernel does not have the mode {mode!r}"
    if operation.attribute("antialias"):
        return "its kernel does not antialias"
    if not 2 <= operation.rank() <= 4:
        return f"its kernel does not take rank {operation.rank()}"
    if operation.shape()[:-2] != operation.output_shape()[:-2] or set(_scales(operation)[:-2]) - {0, 1}:
        return "its kernel resizes only the last two axes"
    return needs_floats(operation)


@launcher("Resize", declines=_declines, takes_epilogue=True)
def resize(site: Site) -> list[Launch]:
    mode, transformation, rounding = _modes(site)
    scale_y, scale_x = _scales(site)[-2:]
    return image_launches(
        site,
        "image/resize.cu",
        "resize",
        (),
        taps=TAPS[mode],
        transformation=_TRANSFORMATIONS.index(transformation),
        rounding=_ROUNDINGS.index(rounding),
        scale_y=scale_y,
        scale_x=scale_x,
        cubic_a=float(site.attribute("cubic_coeff_a", -0.75)),
        excludes_outside=bool(site.attribute("exclude_outside")),
    )
