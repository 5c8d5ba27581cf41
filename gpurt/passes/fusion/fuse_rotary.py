"""Finds x * cos + concat(-x2, x1) * sin, where x1 and x2 are the halves of a head: rotary position embedding."""

from typing import TypeAlias

import numpy as np
import onnx_ir as ir

from gpurt.graph.dims import Dim
from gpurt.graph.edit import apply, only_user, producer, redirect, scalar, walk
from gpurt.graph.facts import FLOATS, Operation, constant, facts
from gpurt.graph.geometry.slices import slice_cuts, split_cuts
from gpurt.graph.shapes.inference import has_exact_shapes
from gpurt.numpy_ops import ELEMENTWISE

_Halves: TypeAlias = dict[tuple[ir.Value, ir.Graph | None], ir.Value]
_KEEP_ROWS = ("Expand", "Gather", "Reshape", "Slice", "Squeeze", "Unsqueeze")


def fuse_rotary(graph: ir.Graph) -> None:
    halves: _Halves = {}  # Layers share their tables.
    for node in walk(graph):
        if node.op_type == "Add" and has_exact_shapes(node):
            addition = Operation(node)
            if addition.dtype() in FLOATS and len(addition.output_shape()) == 4:
                _fuse(addition, halves)


def _exact(value: ir.Value, *op_types: str) -> Operation | None:
    node = producer(value, *op_types)
    return Operation(node) if node is not None and has_exact_shapes(node) else None


def _columns(value: ir.Value) -> tuple[ir.Value, Dim, Dim] | None:
    """The tensor of which this is a range along the last axis, where that starts, and its size."""
    if (cutting := _exact(value, "Slice", "Split")) is None:
        return None
    cuts = slice_cuts(cutting) if cutting.op_type == "Slice" else [split_cuts(cutting)[value.index() or 0]]
    cuts = [cut for cut in cuts if (cut.start, cut.size, cut.step) != (0, cutting.shape()[cut.axis], 1)]
    if not cuts:  # Phi-3 slices the part that it turns, even where that is the whole head.
        return cutting.value(0), 0, cutting.shape()[-1]
    is_range = len(cuts) == 1 and cuts[0].axis == cutting.rank() - 1 and cuts[0].step == 1
    return (cutting.value(0), cuts[0].start, cuts[0].size) if is_range else None


def _before_half_turn(value: ir.Value) -> ir.Value | None:
    joining = _exact(value, "Concat")
    if joining is None or len(joining.node.inputs) != 2 or joining.axis(0) != joining.rank() - 1:
        return None
    negation, first = _exact(joining.value(0), "Neg"), _columns(joining.value(1))
    if negation is None or first is None or not isinstance(half := first[2], int) or not half:
        return None
    x = first[0]
    is_whole = facts(x).shape == joining.output_shape() and first[1] == 0
    return x if is_whole and _columns(negation.value(0)) == (x, half, half) else None


def _repeats(value: ir.Value) -> bool:
    """Whether both halves of its last axis are the same."""
    while (array := constant(value)) is None:
        if (step := _exact(value, "Concat", *_KEEP_ROWS, *ELEMENTWISE, "Cast")) is None:
            return False
        shape = step.output_shape()
        if step.op_type == "Concat":
            return step.node.inputs == (step.value(0),) * 2 and step.axis(0) == len(shape) - 1
        operands = step.indices[:1] if step.op_type in _KEEP_ROWS else step.indices
        tensors = [step.value(index) for index in operands if scalar(step.value(index)) is None]
        if len(tensors) != 1 or (facts(value := tensors[0]).shape or ())[-1:] != shape[-1:]:
            return False
        if step.op_type == "Gather" and step.axis(0) == step.rank() - 1:
            return False
        if step.op_type == "Slice" and any(cut.step != 1 for cut in slice_cuts(step)):
            return False
    half = array.shape[-1] // 2
    return np.array_equal(array[..., :half], array[..., half:])


def _is_table(value: ir.Value, x: ir.Value) -> bool:
    shape, width = facts(value).shape or (), (facts(x).shape or ())[-1]
    return len(shape) >= 2 and shape[-1] == width and shape[-3:-2] in ((), (1,)) and _repeats(value)


def _first_half(table: ir.Value, before: ir.Node) -> ir.Value:
    """Made from the angles before they were repeated, where only functions of one element follow that."""
    if (joining := _exact(table, "Concat")) is not None:
        return joining.value(0)
    if (step := _exact(table, *ELEMENTWISE, "Cast")) is not None:
        inputs = [
            each if each is None or scalar(each) is not None else _first_half(each, before) for each in step.node.inputs
        ]
        return apply(before, step.op_type, *inputs, **step.attributes())
    width = (facts(table).shape or ())[-1]
    return apply(before, "Slice", table, np.array([0]), np.array([width // 2]), np.array([-1]))


def _half(table: ir.Value, before: ir.Node, halves: _Halves) -> ir.Value:
    """[batch, length, angles]. Each layer gives the table its axis for heads, which is not wanted."""
    if (added := _exact(table, "Unsqueeze")) is not None and added.rank() == 3 and added.axes(1, 4) == [1]:
        table = added.value(0)
    if (table, before.graph) not in halves:
        shape = facts(table).shape or ()
        half = _first_half(table, before)
        if len(shape) != 3:
            half = apply(before, "Squeeze" if len(shape) == 4 else "Unsqueeze", half, np.array([len(shape) // 4]))
        halves[table, before.graph] = half
    return halves[table, before.graph]


def _fuse(addition: Operation, halves: _Halves) -> None:
    node = addition.node
    products = [each for index in (0, 1) if (each := _exact(addition.value(index), "Mul"))]
    for straight, turned in (products, products[::-1]) if len(products) == 2 else ():
        for index in (0, 1):
            x, sines = _before_half_turn(turned.value(index)), turned.value(1 - index)
            if x is None or x not in straight.node.inputs:
                continue
            cosines = straight.value(int(straight.value(0) is x))
            if _is_table(cosines, x) and _is_table(sines, x) and facts(cosines).shape == facts(sines).shape:
                if _may_widen(facts(cosines).shape or (), facts(x).shape or ()):
                    return
                width, result = addition.output_shape()[-1], node.outputs[0]
                x, result, before = _whole_head(x, result) or (x, result, node)
                tables = [_half(table, before, halves) for table in (cosines, sines)]
                redirect(result, apply(before, "RotaryEmbedding", x, *tables, rotary_embedding_dim=width))
                return


def _may_widen(table: tuple[Dim, ...], x: tuple[Dim, ...]) -> bool:
    """Sizes that are both open are checked at each call."""
    return any(size == 1 and angles != 1 for size, angles in zip(reversed(x), reversed(table), strict=False))


def _whole_head(x: ir.Value, turned: ir.Value) -> tuple[ir.Value, ir.Value, ir.Node] | None:
    """Where only a head's first columns are turned: the head, and its result with the others joined on again."""
    joining, part = only_user(turned, "Concat"), _columns(x)
    if joining is None or part is None or part[1] != 0 or len(joining.inputs) != 2 or joining.inputs[0] is not turned:
        return None
    head, operation = part[0], Operation(joining)
    rest = (head, part[2], (facts(head).shape or ())[-1] - part[2])
    is_joined = has_exact_shapes(joining) and operation.axis(0) == 3 and _columns(operation.value(1)) == rest
    return (head, joining.outputs[0], joining) if is_joined else None
