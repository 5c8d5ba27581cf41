"""Ops that rearrange, select or make elements."""

import numpy as np

from gpurt.graph.dims import (
    Dim,
    at_most,
    atoms_in,
    bounds,
    ceil_div,
    equal,
    floor_div,
    is_static,
    less,
    maximum,
    product,
    running_totals,
    select,
    static,
    symbols_in,
)
from gpurt.graph.facts import INT64, Facts, Operation, UnknownError, from_front
from gpurt.graph.geometry.slices import slice_cuts, split_cuts
from gpurt.graph.shape_rules.registry import agreed, broadcast_shapes, result, rule
from gpurt.graph.shapes.assumptions import assume


def _as_size(operation: Operation, number: Dim) -> Dim:
    operation.require(at_most(0, number), "sizes that are not negative")
    return maximum(number, 0)


@rule("Shape")
def shape(operation: Operation) -> Facts:
    sizes = operation.shape()[operation.attribute("start", 0) : operation.attribute("end")]
    return Facts(INT64, (len(sizes),), np.array(sizes, dtype=object))


@rule("Size")
def size(operation: Operation) -> Facts:
    return Facts(INT64, (), np.array(product(operation.shape()), dtype=object))


def _remaining(sizes: list[Dim], taken: list[Dim]) -> Dim:
    """What -1 stands for. Equal sizes cancel first, which keeps it simple, and right for an empty batch."""
    sizes, divisors = list(sizes), []
    for size in taken:
        if size in sizes and size != 0:
            sizes.remove(size)
        else:
            divisors.append(size)
    return floor_div(product(sizes), product(divisors))


def _may_be_a_code(number: Dim) -> bool:
    """Arithmetic on sizes is taken to give a size. Data, or a choice between numbers, may give Reshape's 0 or -1."""
    if any(symbol.is_element for symbol in symbols_in([number])):
        return True
    choices = (choice for atom in atoms_in(number) if atom.kind == "select" for choice in atom.arguments[1:])
    return any(choice in (0, -1) for choice in choices)


def _assume_no_size_is_a_code(operation: Operation, source: list[Dim], target: list[Dim]) -> None:
    """ONNX copies the input's size for any 0, even a computed one. Where that would fail, it is taken as a size."""
    copies = [
        equal(number, 0) * less(0, size) if number != size else 0 for number, size in zip(target, source, strict=False)
    ]
    as_coded = [select(flag, size, number) for flag, size, number in zip(copies, source, target, strict=False)]
    fits = 1 if -1 in target else equal(product([*as_coded, *target[len(source) :]]), product(source))
    assume(operation, equal(sum(copies) * fits, 0), "no computed size of 0 where its input has another")


@rule("Reshape")
def reshape(operation: Operation) -> Facts:
    source, target = list(operation.shape()), operation.sizes(1)
    is_data = list(map(_may_be_a_code, target))
    if not operation.attribute("allowzero"):
        for axis, number in enumerate(target[: len(source)]):
            if number == 0 or is_data[axis]:
                target[axis] = select(equal(number, 0), source[axis], number)
        _assume_no_size_is_a_code(operation, source, target)
    is_open = [equal(number, -1) if data else int(number == -1) for number, data in zip(target, is_data, strict=True)]
    operation.require(at_most(sum(is_open), 1), "at most one size of -1")
    rest = _remaining(source, [select(flag, 1, number) for flag, number in zip(is_open, target, strict=True)])
    sizes = [_as_size(operation, select(flag, rest, number)) for flag, number in zip(is_open, target, strict=True)]
    operation.require(equal(product(sizes), product(source)), "a target shape with as many elements as its input")
    return result(operation, sizes)


@rule("Flatten")
def flatten(operation: Operation) -> Facts:
    sizes, axis = operation.shape(), operation.attribute("axis", 1)
    return result(operation, [product(sizes[:axis]), product(sizes[axis:])])


@rule("Squeeze")
def squeeze(operation: Operation) -> Facts:
    sizes = operation.shape()
    if operation.has(1):
        axes = operation.axes(1)
    elif is_static(equal(size, 1) for size in sizes):
        axes = [axis for axis, size in enumerate(sizes) if size == 1]
    else:
        raise UnknownError
    for axis in axes:
        operation.require(equal(sizes[axis], 1), f"size 1 along axis {axis}")
    return result(operation, [size for axis, size in enumerate(sizes) if axis not in axes])


@rule("Unsqueeze")
def unsqueeze(operation: Operation) -> Facts:
    sizes = list(operation.shape())
    for axis in sorted(operation.axes(1, len(sizes) + operation.fixed(1).size)):
        sizes.insert(axis, 1)
    return result(operation, sizes)


@rule("Transpose")
def transpose(operation: Operation) -> Facts:
    order = operation.attribute("perm") or range(operation.rank())[::-1]
    if sorted(order) != list(range(operation.rank())):
        raise ValueError(f"{list(order)} is no order of {operation.rank()} axes")
    return result(operation, [operation.shape()[axis] for axis in order])


@rule("Expand")
def expand(operation: Operation) -> Facts:
    target = tuple(_as_size(operation, number) for number in operation.sizes(1))
    return result(operation, broadcast_shapes(operation, [operation.shape(), target]))


@rule("ConstantOfShape")
def constant_of_shape(operation: Operation) -> Facts:
    dtype = operation.attribute("value", np.float32(0)).dtype
    return result(operation, [_as_size(operation, number) for number in operation.sizes(0)], dtype)


@rule("Range")
def range_(operation: Operation) -> Facts:
    (start,), (limit,), step = operation.sizes(0), operation.sizes(1), int(operation.fixed(2).item())
    operation.require(int(step != 0), "a step that is not 0")
    return result(operation, [maximum(ceil_div((limit - start) * (1 if step > 0 else -1), abs(step)), 0)])


@rule("Slice")
def slice_(operation: Operation) -> Facts:
    sizes = list(operation.shape())
    for cut in slice_cuts(operation):
        sizes[cut.axis] = cut.size
    return result(operation, sizes)


@rule("Split")
def split(operation: Operation) -> list[Facts]:
    sizes, cuts, axis = operation.shape(), split_cuts(operation), operation.axis(0)
    operation.require(equal(sum(cut.size for cut in cuts), sizes[axis]), "parts that add up to its input")
    return [result(operation, [*sizes[:axis], _as_size(operation, cut.size), *sizes[axis + 1 :]]) for cut in cuts]


@rule("Concat")
def concat(operation: Operation) -> Facts:
    joined = operation.axis(0)
    by_axis = zip(*map(operation.shape, operation.indices), strict=True)
    need = f"equal sizes along every axis but {joined}"
    return result(
        operation,
        [
            running_totals(sizes)[-1] if axis == joined else agreed(operation, sizes, need)
            for axis, sizes in enumerate(by_axis)
        ],
    )


@rule("Tile")
def tile(operation: Operation) -> Facts:
    repeats = [_as_size(operation, number) for number in operation.sizes(1)]
    return result(operation, [size * count for size, count in zip(operation.shape(), repeats, strict=True)])


@rule("Pad")
def pad(operation: Operation) -> Facts:
    sizes, pads = list(operation.shape()), operation.sizes(1)
    axes = operation.axes(3) if operation.has(3) else range(len(sizes))
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        if operation.attribute("mode", "constant") != "constant" and bounds(maximum(before, after))[1] > 0:
            kept = sizes[axis] - maximum(-before, 0) - maximum(-after, 0)
            adds_nothing = at_most(maximum(before, after), 0)
            operation.require(maximum(less(0, kept), adds_nothing), f"something to pad with along axis {axis}")
        sizes[axis] = _as_size(operation, sizes[axis] + before + after)
    return result(operation, sizes)


@rule("Gather")
def gather(operation: Operation) -> Facts:
    sizes, axis = operation.shape(), operation.axis(0)
    if (indices := operation.constant(1)) is not None and indices.size:
        reach = max(int(indices.max()) + 1, -int(indices.min()))
        operation.require(at_most(reach, sizes[axis]), f"at least {reach} elements along axis {axis}")
    return result(operation, [*sizes[:axis], *operation.shape(1), *sizes[axis + 1 :]])


@rule("GatherElements")
def gather_elements(operation: Operation) -> Facts:
    for axis, (size, wanted) in enumerate(zip(operation.shape(), operation.shape(1), strict=True)):
        if axis != operation.axis(0):
            operation.require(at_most(wanted, size), f"no more indices than data along axis {axis}")
    return result(operation, operation.shape(1))


@rule("GatherND")
def gather_nd(operation: Operation) -> Facts:
    sizes, (*positions, depth), shared = operation.shape(), operation.shape(1), operation.attribute("batch_dims", 0)
    if not is_static([depth]):
        raise UnknownError
    from_front(shared + static(depth) - 1, len(sizes))
    for pair in zip(sizes[:shared], positions[:shared], strict=True):
        agreed(operation, pair, "equal batch sizes in data and indices")
    return result(operation, [*positions, *sizes[shared + static(depth) :]])


@rule("DepthToSpace", "SpaceToDepth")
def depth_and_space(operation: Operation) -> Facts:
    (batch, channels, *sides), block = operation.shape(), operation.attribute("blocksize")
    if operation.op_type == "DepthToSpace":
        sizes = [batch, channels // block**2, *(side * block for side in sides)]
    else:
        sizes = [batch, channels * block**2, *(side // block for side in sides)]
    operation.require(equal(product(sizes[1:]), channels * product(sides)), f"sizes that divide by {block}")
    return result(operation, sizes)
