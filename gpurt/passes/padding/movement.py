"""Ops that rearrange or make elements. Most stay views. Where padding would come between elements, they gather."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import onnx_ir as ir

from gpurt.graph.counts import JOINED_POSITIONS, Formulas
from gpurt.graph.dims import Dim, Shape, less, product
from gpurt.graph.facts import Facts, Operation
from gpurt.graph.geometry.slices import Cut, slice_cuts, split_cuts
from gpurt.graph.shapes.inference import declare
from gpurt.passes.padding.padder import NeedsTheHostError, Padder, ints, shape_of
from gpurt.passes.padding.registry import pads

_MOST_TERMS = 4  # A longer sum of counts gets a symbol of its own, or every later formula would repeat it.


def _runs(padder: Padder, shape: Shape) -> list[tuple[Dim, Dim]]:
    """The true and the padded size of each run of axes that has no padding inside it."""
    starts = sorted({0, *padder.counted_axes(shape), len(shape)})
    runs = [(product(shape[a:b]), product(padder.bounds(shape[a:b]))) for a, b in pairwise(starts)]
    return [run for run in runs if run != (1, 1)] or [(1, 1)]


def packed(padder: Padder, x: ir.Value, shape: Shape) -> ir.Value:
    """A vector that starts with the elements in C order."""
    runs, total = _runs(padder, shape), product(shape)
    flat = padder.reshape(x, [product(shape_of(x))])
    if len(runs) == 1:
        return flat
    rest, terms = padder.places(product(shape_of(x))), []
    stride: Dim = 1
    for size, room in reversed(runs[1:]):
        terms.append(padder.op("Mul", padder.op("Mod", rest, padder.sizes(size)), padder.sizes(stride)))
        rest, stride = padder.op("Div", rest, padder.sizes(size)), stride * room
    return padder.take(flat, 0, padder.op("Sum", padder.op("Mul", rest, padder.sizes(stride)), *terms), total)


def _unpacked(padder: Padder, flat: ir.Value, shape: Shape) -> ir.Value:
    runs = _runs(padder, shape)
    if len(runs) > 1:
        strides = [product(size for size, _ in runs[index + 1 :]) for index in range(len(runs))]
        terms = [
            padder.op("Mul", padder.places(room, len(runs) - 1 - index), padder.sizes(stride))
            for index, ((_, room), stride) in enumerate(zip(runs, strides, strict=True))
        ]
        room = product(room for _, room in runs)
        positions = padder.op("Min", padder.op("Sum", *terms), padder.sizes(shape_of(flat)[0] - 1))
        flat = padder.take(flat, 0, padder.reshape(positions, [room]), room * less(0, product(shape)))
    return padder.reshape(padder.fit(flat, [product(padder.bounds(shape))]), padder.bounds(shape))


@pads("Reshape", "Flatten", "Squeeze", "Unsqueeze")
def reshape(padder: Padder, operation: Operation) -> ir.Value:
    x, source, target = padder.twin(operation.value(0)), operation.shape(), operation.output_shape()
    if _runs(padder, source) == _runs(padder, target):
        return padder.reshape(x, padder.bounds(target))
    return _unpacked(padder, packed(padder, x, source), target)


@pads("Identity", "Transpose", "Trilu", "OneHot")
def unchanged(padder: Padder, operation: Operation) -> Sequence[ir.Value]:
    return padder.again(*padder.twins_of(operation))


def broadcastable(padder: Padder, x: ir.Value, shape: Shape, target: Shape) -> ir.Value:
    """A padded tensor of a true `shape` that broadcasts to the bounds of `target`. A count may turn out to be 1."""
    for axis, (size, wanted) in enumerate(zip(shape, target[len(target) - len(shape) :], strict=True)):
        if size not in (1, wanted) and padder.is_counted(size, wanted):
            x = padder.take(x, axis, padder.op("Min", padder.places(wanted), padder.sizes(size - 1)), wanted)
    return x


@pads("Expand")
def expand(padder: Padder, operation: Operation) -> Sequence[ir.Value]:
    target = operation.output_shape()
    x = broadcastable(padder, padder.twin(operation.value(0)), operation.shape(), target)
    return padder.again(x, padder.sizes(padder.bounds(target)))


@pads("ConstantOfShape")
def constant_of_shape(padder: Padder, operation: Operation) -> Sequence[ir.Value]:
    return padder.again(padder.sizes(padder.bounds(operation.output_shape())))


def _steps(padder: Padder, start: Dim, step: Dim, size: Dim) -> ir.Value:
    places = padder.places(size)
    places = places if step == 1 else padder.op("Mul", places, padder.sizes(step))
    return places if start == 0 else padder.op("Add", places, padder.sizes(start))


@pads("Range")
def range_(padder: Padder, operation: Operation) -> ir.Value:
    numbers = _steps(padder, *operation.sizes(0), *operation.sizes(2), *operation.output_shape())
    return padder.op("Cast", numbers, to=int(ir.DataType.from_numpy(operation.output_dtype())))


def _cut(padder: Padder, x: ir.Value, cut: Cut) -> ir.Value:
    if padder.is_counted(cut.start) or (cut.step < 0 and padder.is_counted(cut.size)):
        return padder.take(x, cut.axis, _steps(padder, cut.start, cut.step, cut.size), cut.size)
    if cut.start == 0 and cut.step == 1:
        return x  # Fitting it to its bounds cuts off the end.
    end = ints(np.iinfo(np.int64).max if cut.step > 0 else np.iinfo(np.int64).min)
    return padder.op("Slice", x, padder.sizes([cut.start]), end, ints(cut.axis), ints(cut.step))


@pads("Slice")
def slice_(padder: Padder, operation: Operation) -> ir.Value:
    x = padder.twin(operation.value(0))
    for cut, given in zip(slice_cuts(operation), operation.sizes(1), strict=True):
        # A start past the true end selects nothing, wherever the view begins.
        is_plain = isinstance(given, int) and given >= 0 and cut.step > 0
        x = _cut(padder, x, Cut(cut.axis, given, cut.size, cut.step) if is_plain else cut)
    return x


@pads("Split")
def split(padder: Padder, operation: Operation) -> list[ir.Value]:
    return [_cut(padder, padder.twin(operation.value(0)), cut) for cut in split_cuts(operation)]


@pads("Concat")
def concat(padder: Padder, operation: Operation) -> ir.Value:
    axis, shape = operation.axis(0), operation.output_shape()
    sizes = tuple(operation.shape(index)[axis] for index in operation.indices)
    parts = [
        padder.fit(padder.twin(operation.value(index)), (*shape[:axis], size, *shape[axis + 1 :]))
        for index, size in enumerate(sizes)
    ]
    (joined,) = padder.again(*parts)
    if not padder.is_counted(*sizes[:-1]):
        return joined
    bounds, total = padder.bounds(sizes), shape[axis]
    formulas = Formulas((), np.array(bounds, object))
    table = padder.sizes([[*sizes, total], [*bounds, 0]])
    positions = padder.once(("joined", sizes), lambda: padder.op(JOINED_POSITIONS, table, formulas=formulas))
    if len(sizes) > _MOST_TERMS:
        last = padder.once(("total", sizes), lambda: _element(padder, table, len(sizes)))
        total = padder.count_held_by(last, sum(bounds))
        declare(operation.node.outputs[0], Facts(operation.dtype(), (*shape[:axis], total, *shape[axis + 1 :])))
    return padder.take(joined, axis, positions, total)


def _element(padder: Padder, table: ir.Value, index: int) -> ir.Value:
    return padder.op("Gather", padder.op("Reshape", table, ints(-1)), np.array(index), axis=0)


@pads("Tile")
def tile(padder: Padder, operation: Operation) -> ir.Value:
    x, repeats = padder.twin(operation.value(0)), operation.sizes(1)
    for axis, (size, wanted) in enumerate(zip(operation.shape(), operation.output_shape(), strict=True)):
        if repeats[axis] != 1 and padder.is_counted(size, wanted):
            x = padder.take(x, axis, padder.op("Mod", padder.places(wanted), padder.sizes(size)), wanted)
            repeats[axis] = 1
    return x if set(repeats) == {1} else padder.op("Tile", x, padder.sizes(repeats))


@pads("Pad")
def pad(padder: Padder, operation: Operation) -> ir.Value:
    (x, _, filling, *_), margins = (*padder.twins_of(operation), None), operation.sizes(1)
    assert x is not None
    axes = operation.axes(3) if operation.has(3) else range(operation.rank())
    for index, axis in enumerate(axes):
        size, before, after = operation.shape()[axis], margins[index], margins[len(axes) + index]
        if (before, after) == (0, 0) or not padder.is_counted(size, before, after):
            continue
        if operation.attribute("mode", "constant") != "constant":
            raise NeedsTheHostError(f"its kernel needs the true size of axis {axis}")
        wanted = operation.output_shape()[axis]
        places = _steps(padder, -before, 1, wanted)
        nearest = padder.op("Max", padder.op("Min", places, padder.sizes(size - 1)), np.array(0))
        is_inside = padder.op("And", padder.op("Equal", places, nearest), padder.op("Less", places, padder.sizes(size)))
        is_inside = padder.reshape(is_inside, (padder.bound(wanted), *[1] * (operation.rank() - 1 - axis)))
        outside = np.zeros((), operation.dtype()) if filling is None else padder.reshape(filling, ())
        x = padder.op("Where", is_inside, padder.take(x, axis, nearest, wanted * less(0, size)), outside)
        margins[index] = margins[len(axes) + index] = 0
    return x if set(margins) == {0} else padder.again(x, padder.sizes(margins), filling, ints(*axes))[0]
