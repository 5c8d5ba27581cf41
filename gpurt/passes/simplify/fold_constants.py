"""Computes at load whatever no input can change, and drops nodes that change nothing.

It infers shapes as it goes, because each folded value can make the next shape exact.
"""

import math

import numpy as np
import onnx_ir as ir

from gpurt import numpy_ops
from gpurt.graph.dims import is_static, static
from gpurt.graph.edit import is_port, new_constant, redirect, remove, replace, scalar, subgraphs, walk
from gpurt.graph.facts import Operation, constant, facts, requirements
from gpurt.graph.packed import UNPACK
from gpurt.graph.shapes.inference import has_exact_shapes, infer_node
from gpurt.passes.contrib import is_contrib, spell_out
from gpurt.passes.simplify.separate_caches import separate_cache

UNFOLDED = "unfolded"  # In the meta of a node that must stay, though its inputs are constant.
_ALLOWED_GROWTH = 1 << 18  # Elements that a result may have beyond its inputs'. More are cheaper to make than to keep.
_LARGEST_JOINED = 1 << 24  # Of a result larger than each input. Otherwise a chain of Concats could double without end.
# Their sizes are not known beforehand, but no result is more than a few times its input.
_SIZED_BY_DATA = ("NonZero", "Unique", "Compress")
# In the main graph's meta: the bytes that folding may still make. What is past it is computed in each call.
_BUDGET = "folding budget"
_SPARE_BYTES = 1 << 28
_BYTES_PER_WEIGHT_BYTE = 16  # Enough to unpack, scale and transpose every quantised weight.


def fold_constants(graph: ir.Graph) -> None:
    if _BUDGET not in graph.meta:
        graph.meta[_BUDGET] = _SPARE_BYTES + _BYTES_PER_WEIGHT_BYTE * _weight_bytes(graph)
    _fold(graph, graph)


def _weight_bytes(graph: ir.Graph) -> int:
    used = {value for node in walk(graph) for value in node.inputs if value is not None}
    return sum(value.const_value.nbytes for value in used if value.const_value is not None)


def _fold(graph: ir.Graph, main: ir.Graph) -> None:
    for node in graph:
        if node.op_type == "If" and (condition := scalar(node.inputs[0])) is not None:
            _inline(graph, node, subgraphs(node)["then_branch" if condition else "else_branch"])
            continue
        if is_contrib(node):  # Here, because its spelling depends on its inputs' ranks, and later shapes on that.
            spell_out(node)
            continue
        if separate_cache(node):  # Here too, as no rule gives the shapes that follow it.
            continue
        infer_node(node)
        if bodies := subgraphs(node):
            for body in bodies.values():
                _fold(body, main)
            infer_node(node)
        elif is_port(node):
            continue
        elif (arrays := _from_sizes(node) or _evaluate(node, main)) is not None:
            replace(node, *(new_constant(array, value.name) for array, value in zip(arrays, node.outputs, strict=True)))
        elif _changes_nothing(operation := Operation(node)):
            replace(node, operation.value(0))


def _inline(graph: ir.Graph, node: ir.Node, branch: ir.Graph) -> None:
    for value, result in zip(node.outputs, branch.outputs, strict=True):
        port = result.producer()
        assert port is not None
        redirect(value, Operation(port).value(0))
    moved = [inner for inner in branch if not is_port(inner)]
    branch.remove(moved)
    graph.insert_after(node, moved)
    remove(node)


def _from_sizes(node: ir.Node) -> list[np.ndarray] | None:
    arrays = []
    for known in map(facts, node.outputs):
        if known.content is None or not is_static(known.content.ravel()):
            return None
        if any(not -(2**63) <= number < 2**63 for number in known.content.ravel()):
            return None
        arrays.append(known.content.astype(np.int64).astype(known.dtype))
    return arrays


def _evaluate(node: ir.Node, main: ir.Graph) -> list[np.ndarray] | None:
    if numpy_ops.is_random(node) or any(value is not None and value.const_value is None for value in node.inputs):
        return None
    if node.meta.get(UNFOLDED) or node.op_type == UNPACK:
        return None
    inputs = [constant(value) for value in node.inputs]
    if node.op_type != "Constant":
        made = nbytes = 0
        for known in map(facts, node.outputs):
            if known.shape is not None and known.dtype is not None and is_static(known.shape):
                made += (count := math.prod(map(static, known.shape)))
                nbytes += count * known.dtype.itemsize
            elif node.op_type not in _SIZED_BY_DATA:
                return None
        given = [array.size for array in inputs if array is not None]
        if made > sum(given) + _ALLOWED_GROWTH or made > max([_LARGEST_JOINED, *given]):
            return None
        if nbytes > main.meta[_BUDGET]:
            return None
    try:
        results = numpy_ops.bind(node)(*inputs)
    except Exception:
        return None  # It may be in a branch that is never taken. If it does run, the call reports it.
    numeric = all(isinstance(result, np.ndarray) and result.dtype.kind not in "OSUT" for result in results)
    if not numeric:
        return None
    if node.op_type != "Constant":
        main.meta[_BUDGET] -= sum(result.nbytes for result in results)
    else:  # Weights, as some exporters store them.
        main.meta[_BUDGET] += _BYTES_PER_WEIGHT_BYTE * results[0].nbytes
    return list(results)


def _changes_nothing(operation: Operation) -> bool:
    match operation.op_type:
        case "Identity":
            return True
        case "Dropout":
            return not numpy_ops.is_random(operation.node) and not operation.needs_output(1)
        case _ if not has_exact_shapes(operation.node) or requirements(operation.node):
            return False
        case "Cast" | "CastLike":
            return operation.dtype() == operation.output_dtype()
        case "Reshape" | "Expand" | "Flatten" | "Tile":
            return operation.shape() == operation.output_shape()
        case "Concat" | "Sum":
            return len(operation.node.inputs) == 1
        case "Mul" | "Div":
            return scalar(operation.value(1)) == 1 and operation.shape() == operation.output_shape()
    return False
