"""GridSample on images."""

from gpurt.graph.facts import FLOATS, Operation
from gpurt.kernels_cuda.image.image import TAPS, image_launches
from gpurt.kernels_cuda.launch.launcher import C_TYPES, TypeName, launcher, needs_floats
from gpurt.kernels_cuda.launch.site import Site
from gpurt.plan.steps import Launch

_OUTSIDE = ("zeros", "border", "reflection")  # In the order of the enum in grid_sample.cu.


def _modes(operation: Operation) -> tuple[str, str]:
    return operation.attribute("mode", "linear"), operation.attribute("padding_mode", "zeros")


def _declines(operation: Operation) -> str | None:
    for mode, known in zip(_modes(operation), (TAPS, _OUTSIDE), strict=True):
        if mode not in known:
            return f"its kernel does not have the mode {mode!r}"
    if operation.rank() != 4:
        return f"its kernel samples along 2 axes, not {operation.rank() - 2}"
    if operation.dtype(1) not in FLOATS:
        return f"its kernel does not take a grid of {operation.dtype(1)}"
    return needs_floats(operation)


@launcher("GridSample", declines=_declines, takes_epilogue=True)
def grid_sample(site: Site) -> list[Launch]:
    grid, (mode, outside) = site.input(1), _modes(site)
    return image_launches(
        site,
        "image/grid_sample.cu",
        "grid_sample",
        (grid, *grid.strides),
        scattered=True,
        Coordinate=TypeName(C_TYPES[grid.dtype]),
        taps=TAPS[mode],
        outside=_OUTSIDE.index(outside),
        aligns_corners=bool(site.attribute("align_corners")),
    )
