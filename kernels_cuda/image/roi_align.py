"""RoiAlign with averaged bins. A fourth input is the count of the regions, if they are padded."""

from gpurt.graph.facts import FLOATS, INT64, Operation
from gpurt.kernels_cuda.image.image import image_launches
from gpurt.kernels_cuda.launch.launcher import C_TYPES, TypeName, launcher, needs_floats
from gpurt.kernels_cuda.launch.site import Site
from gpurt.plan.steps import Launch


def _declines(operation: Operation) -> str | None:
    if (mode := operation.attribute("mode", "avg")) != "avg":
        return f"its kernel does not have the mode {mode!r}"
    if operation.dtype(1) not in FLOATS or operation.dtype(2) != INT64:
        return "its kernel does not take this mix of types"
    return needs_floats(operation)


@launcher("RoiAlign", declines=_declines, takes_epilogue=True)
def roi_align(site: Site) -> list[Launch]:
    corners, owners = site.input(1), site.input(2)
    fault = site.fault_flag("a batch index is out of range, or a corner of a region is not finite")
    return image_launches(
        site,
        "image/roi_align.cu",
        "roi_align",
        (corners, *corners.strides, owners, *owners.strides, site.shape()[0], fault, site.optional(3)),
        scattered=True,
        Coordinate=TypeName(C_TYPES[corners.dtype]),
        half_pixel=site.attribute("coordinate_transformation_mode", "half_pixel") == "half_pixel",
        samples=max(site.attribute("sampling_ratio", 0), 0),
        scale=float(site.attribute("spatial_scale", 1.0)),
    )
