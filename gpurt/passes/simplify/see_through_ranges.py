"""Spares the index tensors with which transformers build a mask. Only their shapes are still needed."""

import numpy as np
import onnx_ir as ir

from gpurt.graph.edit import apply, producer, replace, scalar, walk
from gpurt.graph.facts import INT64, Operation, constant, facts
from gpurt.graph.shapes.inference import has_exact_shapes

_DEEPEST = 8  # How far back the search for a value's origin goes.


def see_through_ranges(graph: ir.Graph) -> None:
    for node in walk(graph):
        rewrite = {"And": _without_truth, "GatherND": _as_slice, "GatherElements": _gathered_at_load}.get(node.op_type)
        if rewrite is not None and has_exact_shapes(node) and (result := rewrite(Operation(node))) is not None:
            replace(node, result)


def _counting_axis(value: ir.Value, depth: int = _DEEPEST) -> int | None:
    """The axis along which each element is its own index."""
    node = producer(value, "Range", "Unsqueeze", "Expand")
    if node is None or not depth or not has_exact_shapes(node) or facts(value).dtype != INT64:
        return None
    operation = Operation(node)
    if node.op_type == "Range":
        return 0 if scalar(node.inputs[0]) == 0 and scalar(node.inputs[2]) == 1 else None
    if (axis := _counting_axis(operation.value(0), depth - 1)) is None:
        return None
    shape = operation.output_shape()
    if node.op_type == "Expand":
        moved = axis + len(shape) - operation.rank()
        return moved if shape[moved] == operation.shape()[axis] else None
    if (added := operation.constant(1)) is None:
        return None
    return [each for each in range(len(shape)) if each not in added % len(shape)][axis]


def _is_true(value: ir.Value, depth: int = _DEEPEST) -> bool:
    if (array := constant(value)) is not None:
        return bool(array.all())
    if (node := producer(value, "Expand", "GreaterOrEqual")) is None or not depth:
        return False
    first = Operation(node).value(0)
    if node.op_type == "Expand":
        return _is_true(first, depth - 1)
    return scalar(node.inputs[1]) == 0 and _counting_axis(first) is not None


def _without_truth(operation: Operation) -> ir.Value | None:
    """Only where that spares a kernel. A constant would cost nothing, and the view would cut a chain in two."""
    node = operation.node
    for truth, other in (map(operation.value, pair) for pair in ((0, 1), (1, 0))):
        if constant(truth) is None and _is_true(truth):
            return apply(node, "Expand", other, apply(node, "Shape", truth))
    return None


def _as_slice(operation: Operation) -> ir.Value | None:
    """`data[arange(a)[:, None], arange(b)]` is `data[:a, :b]`. The reshape refuses data that is too small."""
    node, concat = operation.node, producer(operation.value(1), "Concat")
    if concat is None or operation.attribute("batch_dims", 0) or not has_exact_shapes(concat):
        return None
    parts, shape = Operation(concat), operation.output_shape()
    if len(concat.inputs) != operation.rank() or any(parts.shape(index) != (*shape, 1) for index in parts.indices):
        return None
    axes = [axis for index in parts.indices if (axis := _counting_axis(parts.value(index))) is not None]
    if len(axes) != operation.rank() or axes != [axis for axis, size in enumerate(shape) if size != 1 or axis in axes]:
        return None
    wanted = apply(node, "Shape", operation.value(1), end=-1)
    ends = apply(node, "Gather", wanted, np.array(axes, INT64))
    corner = apply(node, "Slice", operation.value(0), np.zeros(len(axes), INT64), ends)
    return apply(node, "Reshape", corner, wanted, allowzero=1)


def _gathered_at_load(operation: Operation) -> ir.Value | None:
    """`table[positions[:length]]` is `table[positions][:length]`, and both of those are constants."""
    table, axis, cut = operation.constant(0), operation.axis(0), producer(operation.value(1), "Slice")
    if table is None or cut is None or (positions := constant(cut.inputs[0])) is None:
        return None
    size = table.shape[axis]
    is_one_line = table.size == size and positions.size == positions.shape[axis]
    if not is_one_line or not np.all((-size <= positions) & (positions < size)):
        return None
    return apply(operation.node, "Slice", np.take_along_axis(table, positions, axis), *cut.inputs[1:])
