"""Spells Compress and Unique with NonZero and TopK, which have kernels."""

from collections.abc import Callable
from functools import partial

import numpy as np
import onnx_ir as ir

from gpurt.graph.dims import is_static, product, static
from gpurt.graph.edit import apply, insert
from gpurt.graph.facts import Operation, facts
from gpurt.kernels_cuda.launch.launcher import C_TYPES
from gpurt.passes.padding.padder import NeedsTheHostError, ints

_WIDEST_SLICE = 8  # Unique sorts once for each element of a slice.


def _true_places(node: ir.Node, flags: ir.Value) -> ir.Value:
    return apply(node, "Squeeze", apply(node, "NonZero", flags), ints(0))


def _along_axis(operation: Operation) -> tuple[ir.Value, int]:
    if any(facts(operation.value(index)).shape is None for index in operation.indices):
        raise NeedsTheHostError("its sizes cannot be worked out before it runs")
    if operation.dtype() not in C_TYPES:
        raise NeedsTheHostError(f"kernels do not take {operation.dtype()}")
    if operation.attribute("axis") is None:
        return apply(operation.node, "Reshape", operation.value(0), ints(-1)), 0
    return operation.value(0), operation.axis(0)


def _compress(operation: Operation) -> list[ir.Value]:
    x, axis = _along_axis(operation)
    return [apply(operation.node, "Gather", x, _true_places(operation.node, operation.value(1)), axis=axis)]


def _unique(operation: Operation) -> list[ir.Value]:
    node, op = operation.node, partial(apply, operation.node)
    x, axis = _along_axis(operation)
    shape = facts(x).shape or ()
    others = [each for each in range(len(shape)) if each != axis]
    if not is_static([width := product(shape[each] for each in others)]) or not 0 < static(width) <= _WIDEST_SLICE:
        raise NeedsTheHostError(f"its kernel takes slices of 1 to {_WIDEST_SLICE} elements")

    def ascending(keys: ir.Value) -> ir.Value:
        return insert(node, "TopK", [keys, op("Shape", keys)], outputs=2, largest=0).outputs[1]

    def places(like: ir.Value) -> ir.Value:
        return op("Range", np.array(0), op("Size", like), np.array(1))

    rows = op("Reshape", op("Transpose", x, perm=[axis, *others]), ints(-1, static(width)))
    columns = [op("Gather", rows, np.array(index), axis=1) for index in range(static(width))]
    order = ascending(columns[-1])
    for column in reversed(columns[:-1]):  # The sort is stable, so the first column ends up deciding.
        order = op("Gather", order, ascending(op("Gather", column, order)))
    before = op("Gather", order, op("Max", op("Sub", places(order), np.array(1)), np.array(0)))
    is_first = op("Equal", places(order), np.array(0))
    for column in columns:
        own, previous = op("Gather", column, order), op("Gather", column, before)
        is_same = op("Equal", own, previous)
        if operation.dtype().kind not in "biu" and not others:
            is_same = op("Or", is_same, op("And", op("IsNaN", own), op("IsNaN", previous)))
        is_first = op("Or", is_first, op("Not", is_same))
    starts = _true_places(node, is_first)
    first = op("Gather", order, starts)
    groups = op("Sub", op("CumSum", op("Cast", is_first, to=int(ir.DataType.INT64)), np.array(0)), np.array(1))
    inverse = op("ScatterElements", order, order, groups)
    ends = op("Gather", op("Concat", starts, op("Shape", order), axis=0), op("Add", places(starts), np.array(1)))
    counts = op("Sub", ends, starts)
    if not operation.attribute("sorted", 1):
        met = ascending(first)
        first, counts = op("Gather", first, met), op("Gather", counts, met)
        inverse = op("Gather", op("ScatterElements", met, met, places(met)), inverse)
    return [op("Gather", x, first, axis=axis), first, inverse, counts]


SPELLINGS: dict[str, Callable[[Operation], list[ir.Value]]] = {"Compress": _compress, "Unique": _unique}
