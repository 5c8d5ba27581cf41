"""Ops that read an image at coordinates given by the data."""

from gpurt.graph.dims import equal, less, maximum, product
from gpurt.graph.facts import Facts, Operation
from gpurt.graph.shape_rules.registry import agreed, require_shape, result, rule


@rule("GridSample")
def grid_sample(operation: Operation) -> Facts:
    (batch, channels, *sides), (grids, *points, coordinates) = operation.shape(), operation.shape(1)
    if len(points) != len(sides):
        raise ValueError("its grid does not have the rank of its input")
    agreed(operation, [coordinates, len(sides)], "one coordinate for each axis of the image")
    sizes = [agreed(operation, [batch, grids], "one grid for each image"), channels, *points]
    operation.require(maximum(less(0, product(sides)), equal(product(sizes), 0)), "an input to sample")
    return result(operation, sizes)


@rule("RoiAlign")
def roi_align(operation: Operation) -> Facts:
    (_, channels, height, width), (regions, corners) = operation.shape(), operation.shape(1)
    agreed(operation, [corners, 4], "four coordinates for each region")
    require_shape(operation, 2, [regions], "one batch index for each region")
    bins = [operation.attribute(name, 1) for name in ("output_height", "output_width")]
    operation.require(less(0, min(bins)), "an output of at least one pixel")
    operation.require(maximum(less(0, height * width), equal(regions, 0)), "an input to sample")
    return result(operation, [regions, channels, *bins])
