"""Makes one GEMM of several that share an input and are split into heads, as attention's q, k and v are."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from gpurt.graph.edit import apply, insert, only_user, other_input, redirect, remove, walk
from gpurt.graph.facts import FLOAT32, FLOATS, constant
from gpurt.graph.shapes.inference import has_exact_shapes

_ALIGNED_COLUMNS = 8  # So that each part still starts on 16 bytes.
_LEAST_FACTOR = 1 / 16  # A smaller one could take weights out of 16 bits' normal range.


@dataclass(frozen=True)
class _Projection:
    weight: np.ndarray
    bias: np.ndarray
    result: ir.Value


def merge_projections(graph: ir.Graph) -> None:
    for node in walk(graph):
        x = node.inputs[0] if node.op_type == "MatMul" else None
        if x is None or _projection(node, x) is None:
            continue
        siblings = (_projection(user, x) for user in x.consumers() if user.graph is node.graph)
        parts = [part for part in siblings if part is not None]
        if len(parts) > 1:
            merged = apply(node, "MatMul", x, np.concatenate([part.weight for part in parts], axis=1))
            merged = apply(node, "Add", merged, np.concatenate([part.bias for part in parts]))
            widths = np.array([part.bias.size for part in parts])
            split = insert(node, "Split", [merged, widths], outputs=len(parts), axis=-1)
            for part, value in zip(parts, split.outputs, strict=True):
                redirect(part.result, value)
                _remove_makers(part.result, x)


def _remove_makers(result: ir.Value | None, x: ir.Value) -> None:
    """Now, and not in the sweep after the pass, so that only one layer's weights are ever held twice."""
    if result is not None and result is not x and not result.uses() and (maker := result.producer()) is not None:
        operands = maker.inputs
        remove(maker)
        for operand in operands:
            _remove_makers(operand, x)


def _projection(node: ir.Node, x: ir.Value) -> _Projection | None:
    if node.op_type != "MatMul" or node.inputs[0] is not x or node.attributes or not has_exact_shapes(node):
        return None
    weight, result = constant(node.inputs[1]), node.outputs[0]
    if weight is None or weight.ndim != 2 or weight.dtype not in FLOATS or weight.shape[1] % _ALIGNED_COLUMNS:
        return None
    bias = np.zeros(weight.shape[1], weight.dtype)
    if (addition := only_user(result, "Add")) is not None:
        added = constant(other_input(addition, result))
        if added is not None and added.shape == bias.shape:
            bias, result = added, addition.outputs[0]
    if (scaling := only_user(result, "Mul")) is not None and weight.dtype == FLOAT32:  # As of Whisper's queries.
        factor = constant(other_input(scaling, result))
        if factor is not None and factor.shape == () and _LEAST_FACTOR <= factor <= 1:
            weight, bias, result = weight * factor, bias * factor, scaling.outputs[0]
    return _Projection(weight, bias, result) if only_user(result, "Reshape") else None
