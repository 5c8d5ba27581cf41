"""Finds softmax(scale * q @ k + mask) @ v, so that the scores never reach memory.

ONNX's Attention adds its mask, and zeroes a row that is wholly masked. The ops that it replaces may do neither, so the
node gets gpurt's own attributes `masked_score` and `nan_rows` to say what they did.
"""

import math

import numpy as np
import onnx_ir as ir

from gpurt.graph.dims import Shape
from gpurt.graph.edit import apply, only_user, producer, readers, redirect, scalar, walk
from gpurt.graph.facts import FLOATS, Operation, facts
from gpurt.graph.shapes.inference import has_exact_shapes

_MAX_HEAD_DIM = 256  # Past this a head does not fit in registers, and separate GEMMs do better.
_LEAST_SCALE = 1e-30  # A product of factors may be out of float32's range, though each is in it.
_HIGHEST_FILL = -1e30  # A higher one is a score like any other, and no mask.


def fuse_attention(graph: ir.Graph) -> None:
    for node in walk(graph):
        if node.op_type == "Softmax" and has_exact_shapes(node):
            softmax = Operation(node)
            if softmax.dtype() in FLOATS and softmax.rank() in (3, 4) and softmax.axis(-1) == softmax.rank() - 1:
                _fuse(softmax)


def _private_producer(value: ir.Value, *op_types: str) -> Operation | None:
    node = producer(value, *op_types)
    return Operation(node) if node is not None and len(readers(value)) == 1 and has_exact_shapes(node) else None


def _without_scale(value: ir.Value) -> tuple[ir.Value, float]:
    scale = 1.0
    while (step := _private_producer(value, "Mul", "Div", "Add")) is not None:
        position = int(step.op_type == "Div" or scalar(step.value(1)) is not None)
        factor = scalar(step.value(position))
        if step.op_type == "Add":  # Paddle's exporter spells a scaling with a bias, which is usually zero.
            factor = 1.0 if factor == 0 else None
        if not factor or not math.isfinite(factor) or step.shape(1 - position) != step.output_shape():
            break
        value, scale = step.value(1 - position), scale / factor if step.op_type == "Div" else scale * factor
    return value, scale


def _scaled_qk(scores: ir.Value) -> tuple[Operation, float] | None:
    value, scale = _without_scale(scores)
    qk = _private_producer(value, "MatMul")
    return None if qk is None else (qk, scale)


def _without_nan_guard(weights: ir.Value) -> ir.Value:
    """Where(IsNaN(p), 0, p) zeroes a row that is wholly masked, or that has NaN among its scores."""
    users = {user.op_type: user for user in readers(weights)}
    if len(readers(weights)) == 2 and users.keys() == {"IsNaN", "Where"}:
        condition, fill, kept = users["Where"].inputs
        result = users["Where"].outputs[0]
        if condition is users["IsNaN"].outputs[0] and scalar(fill) == 0 and kept is weights:
            return result if facts(result).shape == facts(weights).shape else weights
    return weights


def _can_broadcast(shape: Shape, target: Shape) -> bool:
    """Whether a mask leaves the scores' shape alone. Sizes that are open are checked at each call."""
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(size == 1 or wanted != 1 for size, wanted in pairs)


def _fuse(softmax: Operation) -> None:
    weights = _without_nan_guard(softmax.node.outputs[0])
    last = only_user(weights, "MatMul")
    if last is None or last.inputs[0] is not weights or not has_exact_shapes(last):
        return
    masking = _private_producer(softmax.value(0), "Add", "Where")
    found, position = None, 0
    if masking is None:
        found = _scaled_qk(softmax.value(0))
    else:
        for position in (0, 1) if masking.op_type == "Add" else (1, 2):
            if (found := _scaled_qk(masking.value(position))) is not None:
                break
    if found is None:
        return
    qk, scale = found
    (query, query_scale), (key, key_scale) = (_without_scale(qk.value(index)) for index in (0, 1))
    value, scale = Operation(last).value(1), scale * query_scale * key_scale
    shapes = [qk.shape(0), qk.shape(1), Operation(last).shape(1)]
    if not _LEAST_SCALE <= scale <= 1 / _LEAST_SCALE or 0 in shapes[0]:
        return
    if any(len(shape) != softmax.rank() or shape[:-2] != shapes[0][:-2] for shape in shapes):
        return
    if not all(isinstance(width, int) and 0 < width <= _MAX_HEAD_DIM for width in (shapes[0][-1], shapes[2][-1])):
        return
    mask, fill = None, None
    if masking is not None:
        if masking.op_type == "Where":
            fill = scalar(masking.value(3 - position))
            if fill is None or not fill <= _HIGHEST_FILL or masking.rank(3 - position) > qk.rank():
                return
        if (mask := _mask(masking, position, qk.output_shape(), last)) is None:
            return
    nan_rows = "kept" if weights is softmax.node.outputs[0] else "zeroed"
    result = _attention(last, [query, key, value, mask], scale=scale, masked_score=fill, nan_rows=nan_rows)
    redirect(last.outputs[0], result)


def _mask(masking: Operation, position: int, scores: Shape, before: ir.Node) -> ir.Value | None:
    """What is added to the scores, or which of them are kept."""
    mask = masking.value(1 - position if masking.op_type == "Add" else 0)
    if position == 2:
        mask = apply(before, "Not", mask)
    shape = facts(mask).shape
    if shape is None or not _can_broadcast(shape, scores):
        return None
    if len(shape) < len(scores):
        mask, shape = apply(before, "Unsqueeze", mask, np.arange(len(scores) - len(shape))), shape or (1,)
    if shape[-1] != scores[-1]:  # Attention would pad a short mask, not broadcast it.
        keys = apply(before, "Shape", Operation(before).value(1), start=-2, end=-1)
        mask = apply(before, "Expand", mask, keys)
    return mask


def _attention(before: ir.Node, inputs: list[ir.Value | None], **attributes: float | str | None) -> ir.Value:
    heads, has_heads = np.array([1]), len(Operation(before).output_shape()) == 4
    if not has_heads:
        inputs = [each and apply(before, "Unsqueeze", each, heads) for each in inputs]
    inputs[1] = apply(before, "Transpose", inputs[1], perm=[0, 1, 3, 2])
    result = apply(before, "Attention", *inputs, **attributes)
    return result if has_heads else apply(before, "Squeeze", result, heads)
