"""Finds 0.5 * x * (1 + erf(x / sqrt(2))) in any order of its factors. NumPy then makes one pass, and not five."""

import math

import onnx_ir as ir

from gpurt.graph.edit import apply, only_user, other_input, producer, redirect, scalar, walk
from gpurt.graph.facts import FLOATS, facts

_ROUNDING = 1e-7  # Of a float32 constant.


def fuse_gelu(graph: ir.Graph) -> None:
    for node in walk(graph):
        x = _before_scaling(node.inputs[0], math.sqrt(0.5)) if node.op_type == "Erf" else None
        if x is None or facts(x).dtype not in FLOATS or facts(x).shape is None:
            continue
        result = _rest_of_gelu(node.outputs[0], x)
        if result is not None and facts(result).shape == facts(x).shape:
            redirect(result, apply(node, "Gelu", x))


def _before_scaling(value: ir.Value | None, factor: float) -> ir.Value | None:
    """What the value is `factor` times."""
    if (node := producer(value, "Mul", "Div")) is None:
        return None
    first, second = node.inputs
    choices = (
        [(first, second, factor), (second, first, factor)] if node.op_type == "Mul" else [(first, second, 1 / factor)]
    )
    return next((x for x, by, wanted in choices if math.isclose(scalar(by) or 0, wanted, rel_tol=_ROUNDING)), None)


def _rest_of_gelu(erf: ir.Value, x: ir.Value) -> ir.Value | None:
    addition = only_user(erf, "Add")
    if addition is None or scalar(other_input(addition, erf)) != 1:
        return None
    value, missing = addition.outputs[0], {"x", "half"}
    while missing:
        if (node := only_user(value, "Mul")) is None:
            return None
        other = other_input(node, value)
        found = {"x"} if other is x else {"half"} if scalar(other) == 0.5 else set()
        if _before_scaling(other, 0.5) is x:
            found = {"x", "half"}
        if not found or not found <= missing:
            return None
        value, missing = node.outputs[0], missing - found
    return value
