"""Convolution, pooling and resizing."""

from gpurt.graph.dims import Dim, at_most, equal, is_static, less, maximum, product, scaled
from gpurt.graph.facts import INT64, Facts, Operation, UnknownError
from gpurt.graph.geometry.windows import windows
from gpurt.graph.shape_rules.registry import agreed, require_shape, result, rule


def _output_sides(operation: Operation) -> list[Dim]:
    sides = []
    for axis, window in enumerate(windows(operation), 2):
        stays_empty = equal(window.size, 0) * equal(window.output, 0)
        operation.require(
            maximum(less(0, window.output), stays_empty), f"an input at least as large as its window along axis {axis}"
        )
        sides.append(maximum(window.output, 0))
    return sides


@rule("Conv", "ConvTranspose")
def convolution(operation: Operation) -> Facts:
    (batch, channels, *_), weight, groups = operation.shape(), operation.shape(1), operation.attribute("group", 1)
    if not is_static(weight[2:]):
        raise UnknownError
    if len(weight) != operation.rank() or list(operation.attribute("kernel_shape", weight[2:])) != list(weight[2:]):
        raise ValueError("its weights do not match the input's rank or its kernel_shape")
    wanted, filters = weight[1] * groups, weight[0]
    if operation.op_type == "ConvTranspose":
        wanted, filters = filters, wanted
    agreed(operation, [channels, wanted], f"{wanted} input channels")
    operation.require(equal(weight[0] % groups, 0), "weights that divide into its groups")
    if operation.op_type != "ConvInteger":
        require_shape(operation, 2, [filters], "one bias for each output channel")
    return result(operation, [batch, filters, *_output_sides(operation)])


@rule("MaxPool", "AveragePool", "LpPool")
def pooling(operation: Operation) -> list[Facts]:
    sizes = [*operation.shape()[:2], *_output_sides(operation)]
    return [result(operation, sizes), result(operation, sizes, INT64)]


@rule("Resize")
def resize(operation: Operation) -> Facts:
    sizes = list(operation.shape())
    axes = operation.attribute("axes") or range(len(sizes))
    if operation.has(3) and operation.shape(3) != (0,):
        if operation.attribute("keep_aspect_ratio_policy", "stretch") != "stretch":
            raise UnknownError
        for axis, size in zip(axes, operation.sizes(3), strict=True):
            operation.require(at_most(0, size), "sizes that are not negative")
            sizes[axis] = maximum(size, 0)
    elif operation.attribute("coordinate_transformation_mode") == "tf_crop_and_resize":
        raise UnknownError
    else:
        for axis, scale in zip(axes, operation.fixed(2).tolist(), strict=True):
            if not 0 < scale < float("inf"):
                raise ValueError(f"a scale is {scale}")
            sizes[axis] = scaled(sizes[axis], scale)
    operation.require(maximum(less(0, product(operation.shape())), equal(product(sizes), 0)), "an input to sample")
    return result(operation, sizes)
