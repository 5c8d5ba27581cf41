"""Ops that read an image at coordinates given by the data."""

from gpurt.graph.dims import equal, less, maximum, product
from gpurt.graph.facts import Facts, Operation
from gpurt.graph.shape_rules.registry import agreed, result, rule


@rule("GridSample")
def grid_sample(operation: Operation) -> Facts:
    (batch, channels, *sides), (grids, *points, coordinates) = operation.shape(), operation.shape(1)
    if len(points) != len(sides):
        raise ValueError("its grid does not have the rank of its input")
    agreed(operation, [coordinates, len(sides)], "one coordinate for each axis of the image")
    sizes = [agreed(operation, [batch, grids], "one grid for each image"), channels, *points]
    operation.require(maximum(less(0, product(sides)), equal(product(sizes), 0)), "an input to sample")
    return result(operation, sizes)
