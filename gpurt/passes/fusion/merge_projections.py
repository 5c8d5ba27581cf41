"""Makes one GEMM of several that share an input and are split into heads, as attention's q, k and v are."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from gpurt.graph.dims import static
from gpurt.graph.edit import apply, insert, only_user, other_input, producer, redirect, remove, walk
from gpurt.graph.facts import FLOAT32, FLOATS, Operation, constant, facts
from gpurt.graph.packed import UNPACK
from gpurt.graph.shapes.inference import has_exact_shapes

_ALIGNED_COLUMNS = 8  # So that each part still starts on 16 bytes.
_LEAST_FACTOR = 1 / 16  # A smaller one could take weights out of 16 bits' normal range.


@dataclass(frozen=True)
class _Projection:
    weight: np.ndarray | Operation  # Or the op that unpacks it.
    bias: np.ndarray
    result: ir.Value

    @property
    def form(self) -> object:
        if isinstance(self.weight, np.ndarray):
            return None
        return self.weight.attributes(), [(self.weight.dtype(i), self.weight.shape(i)[1]) for i in self.weight.indices]


def merge_projections(graph: ir.Graph) -> None:
    for node in walk(graph):
        x = node.inputs[0] if node.op_type == "MatMul" else None
        if x is None or (first := _projection(node, x)) is None:
            continue
        siblings = (_projection(user, x) for user in x.consumers() if user.graph is node.graph)
        parts = [part for part in siblings if part is not None and part.form == first.form]
        if len(parts) > 1:
            merged = apply(node, "MatMul", x, _joined([part.weight for part in parts], node))
            merged = apply(node, "Add", merged, np.concatenate([part.bias for part in parts]))
            widths = np.array([part.bias.size for part in parts])
            split = insert(node, "Split", [merged, widths], outputs=len(parts), axis=-1)
            for part, value in zip(parts, split.outputs, strict=True):
                redirect(part.result, value)
                _remove_makers(part.result, x)


def _joined(weights: list[Any], before: ir.Node) -> ir.Value | np.ndarray:
    if isinstance(first := weights[0], np.ndarray):
        return np.concatenate(weights, axis=1)
    inputs = (np.concatenate([each.fixed(index) for each in weights]) for index in first.indices)
    return apply(before, UNPACK, *inputs, **first.attributes())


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
    known, result, unpacking = facts(Operation(node).value(1)), node.outputs[0], producer(node.inputs[1], UNPACK)
    weight = constant(node.inputs[1]) if unpacking is None else Operation(unpacking)
    if weight is None or known.shape is None or len(known.shape) != 2 or known.dtype not in FLOATS:
        return None
    if (columns := static(known.shape[1])) % _ALIGNED_COLUMNS:
        return None
    bias = np.zeros(columns, known.dtype)
    if (addition := only_user(result, "Add")) is not None:
        added = constant(other_input(addition, result))
        if added is not None and added.shape == bias.shape:
            bias, result = added, addition.outputs[0]
    if (
        (scaling := only_user(result, "Mul")) is not None and isinstance(weight, np.ndarray) and known.dtype == FLOAT32
    ):  # As of Whisper's queries.
        factor = constant(other_input(scaling, result))
        if factor is not None and factor.shape == () and _LEAST_FACTOR <= factor <= 1:
            weight, bias, result = weight * factor, bias * factor, scaling.outputs[0]
    return _Projection(weight, bias, result) if only_user(result, "Reshape") else None
