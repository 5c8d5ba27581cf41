"""Checks a graph's node against the table of ops, and binds it to its function."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import MappingProxyType
from typing import Any, Literal, get_args, get_origin

import numpy as np
import onnx_ir as ir

from gpurt.graph.facts import facts
from gpurt.numpy_ops import reference
from gpurt.numpy_ops.registry import OPERATORS, Subgraph, TypeAndShape

_DEFAULT_DOMAINS = ("", "ai.onnx")


def op_names() -> list[str]:
    """The supported ONNX ops, sorted."""
    return sorted(name for name, operator in OPERATORS.items() if "::" not in name and not operator.private)


def is_random(node: ir.Node) -> bool:
    """Whether equal inputs may give different outputs, in the node or in any of its subgraphs."""
    if not _is_own(node):
        return False
    if node.op_type == "Dropout":
        return _may_be_training(node)
    graphs = [each.value for each in node.attributes.values() if each.type == ir.AttributeType.GRAPH]
    return OPERATORS[node.op_type].random or any(is_random(inner) for graph in graphs for inner in graph)


def _may_be_training(dropout: ir.Node) -> bool:
    mode = dropout.inputs[2] if len(dropout.inputs) > 2 else None
    return mode is not None and (mode.const_value is None or bool(mode.const_value.numpy().any()))


def _is_own(node: ir.Node) -> bool:
    return node.domain in _DEFAULT_DOMAINS and node.op_type in OPERATORS


def reference_reason(node: ir.Node) -> str:
    """What to tell the user of a node that can run, if gpurt has no function of its own for it."""
    return "" if _is_own(node) else "gpurt leaves this rare op to onnx.reference, which is slow"


def unsupported(node: ir.Node) -> str | None:
    """Why the node cannot run, or None if it can. The nodes of its subgraphs are not examined."""
    name = node.op_type
    if not _is_own(node) and reference.can_run(node):
        return None
    if node.domain not in _DEFAULT_DOMAINS:
        return f"{node.domain}::{name} is not in the standard ONNX domain"
    operator = OPERATORS.get(name)
    if operator is None:
        return f"{name} is not implemented"
    for key, attribute in node.attributes.items():
        parameter = operator.schema.attributes.get(key)
        if parameter is None:
            return f"{name} does not take the attribute {key!r}"
        if get_origin(parameter.annotation) is Literal:
            choices, value = get_args(parameter.annotation), decode_attribute(attribute)
            if isinstance(value, np.ndarray) or value not in choices:
                return f"{name} takes {key} = {' or '.join(map(repr, choices))}, not {value!r}"
    for key, parameter in operator.schema.attributes.items():
        if parameter.default is parameter.empty and key not in node.attributes:
            return f"{name} needs the attribute {key!r}"
    if operator.schema.most_inputs is not None and len(node.inputs) > operator.schema.most_inputs:
        return f"{name} takes at most {operator.schema.most_inputs} inputs, not {len(node.inputs)}"
    if (
        sum(value is not None for value in node.inputs[: operator.schema.required_inputs])
        < operator.schema.required_inputs
    ):
        return f"{name} needs its first {operator.schema.required_inputs} inputs"
    return None


def bind(
    node: ir.Node, subgraphs: Mapping[str, Callable[..., Sequence[Any]]] = MappingProxyType({})
) -> Callable[..., tuple[Any, ...]]:
    """Decode the node's attributes, and return a function from its inputs to a tuple of its outputs.

    `subgraphs` gives, for each graph attribute, a function from that graph's inputs to its outputs.
    Bad data raises one of the registry's `DATA_ERRORS`.
    """
    if reason := unsupported(node):
        raise ValueError(reason)
    if not _is_own(node):
        return reference.bind(node)
    attributes = {
        key: Subgraph(subgraphs[key], list(map(type_and_shape, each.value.outputs)))
        if each.type == ir.AttributeType.GRAPH
        else decode_attribute(each)
        for key, each in node.attributes.items()
    }
    return partial(OPERATORS[node.op_type].run, len(node.outputs), attributes)


def type_and_shape(value: ir.Value) -> TypeAndShape:
    """What inference found, or else what the model declares."""
    known = facts(value)
    dtype = value.dtype.numpy() if known.dtype is None and value.dtype else known.dtype
    sizes = value.shape if known.shape is None else known.shape
    return dtype, None if sizes is None else tuple(size if isinstance(size, int) else None for size in sizes)


def decode_attribute(attribute: ir.Attr) -> Any:
    match attribute.type:
        case ir.AttributeType.TENSOR:
            array = attribute.value.numpy()
            return np.vectorize(_text, [object])(array) if array.dtype.kind in "OS" else array
        case ir.AttributeType.STRING:
            return _text(attribute.value)
        case ir.AttributeType.STRINGS:
            return tuple(map(_text, attribute.value))
        case ir.AttributeType.INTS | ir.AttributeType.FLOATS:
            return tuple(attribute.value)
        case _:
            return attribute.value


def _text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else value
