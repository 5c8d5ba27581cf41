"""Finds the values whose low digits matter, from the ops that read them back towards the inputs.

Sixteen bits keep three digits or fewer. That suits an activation, but not an angle of a thousand radians, an index or
a coordinate. The search stops at a layer that reads another layer's result, which has lost those digits already.
"""

from collections.abc import Callable

import onnx_ir as ir

from gpurt.graph.edit import subgraphs
from gpurt.graph.facts import Operation, facts
from gpurt.graph.shapes.inference import has_exact_shapes
from gpurt.passes.precision import layers
from gpurt.passes.precision.magnitudes import Magnitudes

_ANGLE, _INDEX, _COORDINATE = "an angle", "a whole number", "a coordinate"
_READERS = {
    **dict.fromkeys(("Sin", "Cos", "Tan"), (_ANGLE, (0,))),
    **dict.fromkeys(("Ceil", "Floor", "OneHot", "Round"), (_INDEX, (0,))),
    **dict.fromkeys(("Equal", "Mod", "Range"), (_INDEX, (0, 1, 2))),
    **dict.fromkeys(("GridSample", "RoiAlign"), (_COORDINATE, (1,))),
    **dict.fromkeys(("AffineGrid", "NonMaxSuppression"), (_COORDINATE, (0,))),
    "DeformConv": (_COORDINATE, (2,)),
    "Resize": (_COORDINATE, (1, 2)),
}
_EXPONENTIALS = ("Exp", "LogSoftmax", "ReduceLogSumExp", "Softmax")
_SCORE_STEPS = layers.MOVES | {
    "Add",
    "Cast",
    "Clip",
    "Div",
    "Identity",
    "Max",
    "Min",
    "Mul",
    "Neg",
    "Sub",
    "Sum",
    "Tanh",
    "Where",
}


def is_exact_so_far(layer: ir.Node, magnitudes: Magnitudes) -> bool:
    """Whether a layer in float32 would give digits that one in 16 bits would not have."""
    if not has_exact_shapes(layer) or not layers.mixes_features(Operation(layer)):
        return True
    return not any(magnitudes[value].is_learned for value in layer.inputs if value is not None)


def fine_values(graph: ir.Graph, magnitudes: Magnitudes) -> dict[ir.Value, str]:
    """What each such value leads to, in words."""

    def starts(node: ir.Node) -> tuple[str, tuple[int, ...]] | None:
        dtype = facts(node.outputs[0]).dtype
        is_to_integer = node.op_type == "Cast" and dtype is not None and dtype.kind in "iu"
        what, indices = (_INDEX, (0,)) if is_to_integer else _READERS.get(node.op_type, ("", ()))
        return (f"{what}, for {node.op_type}", indices) if what else None

    def passes(node: ir.Node) -> bool:
        if node.op_type in layers.PRODUCTS:
            return is_exact_so_far(node, magnitudes)
        return node.op_type not in layers.GEMMS | layers.NORMS

    return _traced(graph, starts, passes, {})


def scores(graph: ir.Graph) -> dict[ir.Value, str]:
    """The values that lead to an exponent, where an error counts by its own size and not by its share."""
    return _traced(
        graph,
        lambda node: (f"an exponent, for {node.op_type}", (0,)) if node.op_type in _EXPONENTIALS else None,
        lambda node: node.op_type in _SCORE_STEPS,
        {},
    )


def _traced(
    graph: ir.Graph,
    starts: Callable[[ir.Node], tuple[str, tuple[int, ...]] | None],
    passes: Callable[[ir.Node], bool],
    found: dict[ir.Value, str],
) -> dict[ir.Value, str]:
    def mark(value: ir.Value | None, need: str | None) -> None:
        if value is not None and need and value.const_value is None:
            dtype = facts(value).dtype
            if dtype is None or dtype.kind not in "biu":
                found.setdefault(value, need)

    for node in reversed(graph):
        for body in subgraphs(node).values():
            for inner, outer in zip(reversed(body.outputs), reversed(node.outputs), strict=False):
                mark(inner, found.get(outer))
            _traced(body, starts, passes, found)
            if node.op_type == "Loop" and any(value in found for value in body.inputs):
                for carried, updated in zip(body.inputs[1:], body.outputs, strict=False):
                    mark(updated, found.get(carried))
                _traced(body, starts, passes, found)
            for inner, given in zip(body.inputs, node.inputs, strict=False):
                mark(given, found.get(inner))
        if (start := starts(node)) is not None:
            for index in (each for each in start[1] if each < len(node.inputs)):
                mark(node.inputs[index], start[0])
        need = next((found[value] for value in node.outputs if value in found), None)
        if need and passes(node):
            for value in node.inputs:
                mark(value, need)
    return found
