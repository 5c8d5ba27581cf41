"""Moves reshapes and transposes from between a GEMM and the elementwise ops that can be its epilogue."""

import numpy as np
import onnx_ir as ir

from gpurt.graph.edit import apply, insert, only_user, producer, readers, redirect, walk
from gpurt.graph.facts import INEXACT, Operation, constant, facts
from gpurt.graph.shapes.inference import has_exact_shapes
from gpurt.numpy_ops import ELEMENTWISE
from gpurt.passes.precision.layers import DEQUANTIZED, NEEDS_FLOAT32


def fuse_across_views(graph: ir.Graph) -> None:
    for node in [node for node in walk(graph) if node.op_type == "MatMul" and has_exact_shapes(node)]:
        before, end = _chain_from(node.outputs[0])
        reshape = only_user(end, "Reshape")
        transpose = only_user(end if reshape is None else reshape.outputs[0], "Transpose")
        views = [view for view in (reshape, transpose) if view is not None]
        if not views or not all(map(has_exact_shapes, views)):
            continue
        after, result = _chain_from(views[-1].outputs[0])
        if not after or not _can_be_epilogue(after):
            continue
        if reshape is not None and not _reshape_first(node, before, reshape):
            continue
        if transpose is not None:
            _transpose_last(transpose, after, result)


def _chain_from(value: ir.Value) -> tuple[list[ir.Node], ir.Value]:
    """The elementwise ops that follow, each the only reader of the one before, and the value that ends them."""
    chain = []
    while (user := only_user(value, *ELEMENTWISE)) is not None and has_exact_shapes(user):
        result = user.outputs[0]
        has_marks = INEXACT in user.metadata_props or result.meta.get(NEEDS_FLOAT32) or result.meta.get(DEQUANTIZED)
        if has_marks or facts(result).shape != facts(value).shape:
            break
        chain.append(user)
        value = result
    return chain, value


def _operands(chain: list[ir.Node]) -> list[ir.Value]:
    """What the chain reads besides its own results. One of them starts it."""
    return [value for node in chain for value in node.inputs if value is not None and value.producer() not in chain]


def _can_be_epilogue(chain: list[ir.Node]) -> bool:
    """Not if another operand is read by this chain alone, since that operand's op might fuse with it instead."""
    private = {value for value in _operands(chain) if value.producer() and set(readers(value)) <= set(chain)}
    return len(private) == 1


def _repeat(node: ir.Node, inputs: list[ir.Value | np.ndarray | None], before: ir.Node) -> ir.Value:
    copy = insert(before, node.op_type, inputs, **Operation(node).attributes())
    copy.name = node.name
    return copy.outputs[0]


def _reshape_first(gemm: ir.Node, chain: list[ir.Node], reshape: ir.Node) -> bool:
    """For rows that were flattened only so that Gemm could take them."""
    operation, wanted = Operation(gemm), Operation(reshape).output_shape()
    weight = operation.constant(1)
    terms = [constant(each) for each in _operands(chain) if each.producer() is not gemm]
    if weight is None or weight.ndim != 2 or weight.size == 0 or wanted[-1:] != weight.shape[1:] or len(wanted) < 2:
        return False
    if not producer(operation.value(0), "Reshape", "Flatten") or any(each is None or each.ndim > 1 for each in terms):
        return False
    k = np.array(weight.shape[:1], np.int64)
    if (fixed := Operation(reshape).constant(1)) is not None:
        shape: ir.Value | np.ndarray = np.append(fixed[:-1], k)
    else:
        outer = apply(reshape, "Slice", reshape.inputs[1], np.array([0]), np.array([-1]))
        shape = apply(reshape, "Concat", outer, k, axis=0)
    rows = _repeat(reshape, [operation.value(0), shape], reshape)
    if facts(rows).shape != (*wanted[:-1], weight.shape[0]):  # A 0 in the shape copied another size.
        return False
    moved: dict[ir.Value | None, ir.Value] = {operation.value(0): rows}
    for node in (gemm, *chain):
        moved[node.outputs[0]] = result = _repeat(node, [moved.get(each, each) for each in node.inputs], reshape)
    redirect(reshape.outputs[0], result)
    return True


def _transpose_last(transpose: ir.Node, chain: list[ir.Node], result: ir.Value) -> None:
    operation = Operation(transpose)
    order = list(operation.attribute("perm") or range(operation.rank())[::-1])
    back = np.argsort(order).tolist()
    moved = {transpose.outputs[0]: operation.value(0)}

    def untransposed(value: ir.Value | None, user: ir.Node) -> ir.Value | np.ndarray | None:
        if value is None or value in moved:
            return value and moved[value]
        shape = facts(value).shape
        assert shape is not None
        if all(size == 1 for size in shape):
            return value
        added = len(order) - len(shape)
        if (array := constant(value)) is not None:
            return array.reshape((1,) * added + array.shape).transpose(back)
        whole = apply(user, "Unsqueeze", value, np.arange(added)) if added else value
        return apply(user, "Transpose", whole, perm=back)

    for node in chain:
        moved[node.outputs[0]] = _repeat(node, [untransposed(value, node) for value in node.inputs], node)
    redirect(result, apply(chain[-1], "Transpose", moved[result], perm=order))
