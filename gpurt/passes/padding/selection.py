"""The ops that make counts, and those whose kernels read them."""

from collections.abc import Sequence

import onnx_ir as ir

from gpurt.graph.dims import maximum, minimum, static
from gpurt.graph.facts import BOOL, INT64, Facts, Operation
from gpurt.graph.shape_rules.selection import require_boxes_for_scores
from gpurt.graph.shapes.inference import declare
from gpurt.passes.padding.padder import NeedsTheHostError, Padder, shape_of
from gpurt.passes.padding.registry import pads

MAKE_COUNTS = ("NonZero", "NonMaxSuppression")


@pads("NonZero")
def nonzero(padder: Padder, operation: Operation) -> ir.Value:
    flags, shape = padder.twin(operation.value(0)), operation.shape()
    if not shape:
        raise NeedsTheHostError("its kernel does not take a scalar")
    if operation.dtype() != BOOL:
        flags = padder.op("Cast", flags, to=int(ir.DataType.BOOL))
    found, count = padder.again(padder.masked(flags, shape, range(len(shape)), False), outputs=2)
    declare(operation.node.outputs[0], Facts(INT64, (len(shape), padder.new_count(count, shape_of(found)[1]))))
    return found


@pads("NonMaxSuppression")
def non_max_suppression(padder: Padder, operation: Operation) -> ir.Value:
    if (operation.rank(0), operation.rank(1)) != (3, 3):
        raise NeedsTheHostError("its boxes and scores do not have three axes")
    require_boxes_for_scores(operation)
    images, classes, size = operation.shape(1)
    if padder.is_counted(images, classes, *(operation.sizes(2) if operation.has(2) else ())):
        raise NeedsTheHostError("its kernel needs the true numbers of images, classes and boxes to keep")
    boxes, scores, *settings = (*padder.twins_of(operation), None, None, None)[:5]
    assert boxes is not None
    boxes = padder.fit(boxes, (images, size, 4)) if padder.is_counted(size, *operation.shape()) else boxes
    found, count = padder.again(boxes, scores, *settings, padder.count(size * padder.taken), outputs=2)
    declare(operation.node.outputs[0], Facts(INT64, (padder.new_count(count, shape_of(found)[0]), 3)))
    return found


@pads("TopK")
def top_k(padder: Padder, operation: Operation) -> Sequence[ir.Value]:
    """The best few come first, so the kernel need not know how many of them count."""
    size, k = operation.shape()[operation.axis(-1)], operation.output_shape()[operation.axis(-1)]
    most = minimum(padder.bound(k), padder.bound(size))
    return padder.again(padder.twin(operation.value(0)), padder.sizes([most]), padder.count(size))


@pads("Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND")
def indexing(padder: Padder, operation: Operation) -> Sequence[ir.Value]:
    (data, indices, *updates), shape, places = padder.twins_of(operation), operation.shape(), operation.shape(1)
    assert data is not None
    shared = operation.attribute("batch_dims", 0)
    by_tuples = operation.op_type.endswith("ND")
    chosen = range(shared, shared + static(places[-1])) if by_tuples else [operation.axis(0)]
    if len(counted := padder.counted_axes(places)) > 1:
        raise NeedsTheHostError("its kernel takes indices that are padded along one axis only")
    if operation.op_type.endswith("Elements"):  # The data must have room for the indices.
        room = map(maximum, shape_of(data), padder.bounds(places))
        data = padder.fit(data, [shape[axis] if axis in chosen else size for axis, size in enumerate(room)])
    elif shared:
        data = padder.fit(data, (*places[:shared], *shape[shared:]))
    if updates:
        wanted = (*places[:-1], *shape[len(chosen) :]) if by_tuples else places
        updates = [padder.fit(padder.twin(operation.value(2)), wanted)]
    is_checked = operation.op_type == "Gather" and operation.constant(1) is not None
    count = 1 if is_checked else (places[counted[0]] if counted else 1) * padder.taken
    counts = [padder.count(size) for size in (count, *(shape[axis] for axis in chosen))]
    if not any(counts):
        return padder.again(data, indices, *updates)
    return padder.again(data, indices, *updates, *counts, padded_axis=counted[0] if counted else -1)


@pads("RoiAlign")
def roi_align(padder: Padder, operation: Operation) -> Sequence[ir.Value]:
    if padder.involves_counts(operation.value(0)):
        raise NeedsTheHostError("its kernel needs the true size of its images")
    regions = operation.shape(1)[0]
    owners = padder.fit(padder.twin(operation.value(2)), [regions])
    return padder.again(*padder.twins_of(operation)[:2], owners, padder.count(regions * padder.taken))
