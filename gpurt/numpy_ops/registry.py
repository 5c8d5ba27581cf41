"""The table of ops, and the binding of a graph node to its function."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Literal, TypeVar, get_args, get_origin

import numpy as np
import onnx_ir as ir

from gpurt.numpy_ops import reference

Function = TypeVar("Function", bound=Callable[..., Any])

_DEFAULT_DOMAINS = ("", "ai.onnx")


@dataclass(frozen=True)
class Subgraph:
    """A graph attribute: the caller's way of running it, and the graph for its declared types."""

    run: Callable[..., Sequence[Any]]
    graph: ir.Graph

    def __call__(self, *inputs: Any) -> Sequence[Any]:
        return self.run(*inputs)


@dataclass(frozen=True)
class _Operator:
    function: Callable[..., Any]
    attributes: Mapping[str, inspect.Parameter]
    required_inputs: int
    most_inputs: int | None
    counts_outputs: bool
    random: bool


OPERATORS: dict[str, _Operator] = {}


def op(name: str, *, random: bool = False) -> Callable[[Function], Function]:
    """Register a function as the ONNX op `name`, with the semantics of opset 23 and later.

    The signature is the schema. Positional parameters are inputs, and keyword-only ones are attributes; a `Literal`
    annotation lists an attribute's values. The keyword `outputs` receives the node's number of outputs.
    The function returns an array, a list (a sequence), or a tuple of those. It never writes to its inputs,
    and may return views of them.
    """

    def register(function: Function) -> Function:
        if name in OPERATORS:
            raise ValueError(f"the op {name} is registered twice")
        parameters = inspect.signature(function).parameters.values()
        inputs = [each for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
        keywords = {each.name: each for each in parameters if each.kind is each.KEYWORD_ONLY}
        counts_outputs = keywords.pop("outputs", None) is not None
        OPERATORS[name] = _Operator(
            function,
            attributes=keywords,
            required_inputs=sum(each.default is each.empty for each in inputs),
            most_inputs=None if any(each.kind is each.VAR_POSITIONAL for each in parameters) else len(inputs),
            counts_outputs=counts_outputs,
            random=random,
        )
        return function

    return register


def replace_op(name: str, function: Callable[..., Any]) -> None:
    """For users' own ops, which may be defined again. Their names have `::` in them, so none is a standard op's."""
    OPERATORS.pop(name, None)
    op(name)(function)


def op_names() -> list[str]:
    """The supported ONNX ops, sorted."""
    return sorted(name for name in OPERATORS if "::" not in name)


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
        parameter = operator.attributes.get(key)
        if parameter is None:
            return f"{name} does not take the attribute {key!r}"
        if get_origin(parameter.annotation) is Literal:
            choices, value = get_args(parameter.annotation), decode_attribute(attribute)
            if isinstance(value, np.ndarray) or value not in choices:
                return f"{name} takes {key} = {' or '.join(map(repr, choices))}, not {value!r}"
    for key, parameter in operator.attributes.items():
        if parameter.default is parameter.empty and key not in node.attributes:
            return f"{name} needs the attribute {key!r}"
    if operator.most_inputs is not None and len(node.inputs) > operator.most_inputs:
        return f"{name} takes at most {operator.most_inputs} inputs, not {len(node.inputs)}"
    if sum(value is not None for value in node.inputs[: operator.required_inputs]) < operator.required_inputs:
        return f"{name} needs its first {operator.required_inputs} inputs"
    return None


def bind(
    node: ir.Node, subgraphs: Mapping[str, Callable[..., Sequence[Any]]] = MappingProxyType({})
) -> Callable[..., tuple[Any, ...]]:
    """Decode the node's attributes, and return a function from its inputs to a tuple of its outputs.

    `subgraphs` gives, for each graph attribute, a function from that graph's inputs to its outputs.
    Bad data raises ValueError or IndexError. Overflow and invalid arithmetic give IEEE results without a warning.
    """
    if reason := unsupported(node):
        raise ValueError(reason)
    if not _is_own(node):
        return reference.bind(node)
    name, count = node.op_type, len(node.outputs)
    operator = OPERATORS[name]
    keywords: dict[str, Any] = {
        key: Subgraph(subgraphs[key], each.value) if each.type == ir.AttributeType.GRAPH else decode_attribute(each)
        for key, each in node.attributes.items()
    }
    if operator.counts_outputs:
        keywords["outputs"] = count

    def run(*inputs: Any) -> tuple[Any, ...]:
        with np.errstate(all="ignore"):
            result = operator.function(*inputs, **keywords)
        results = result if isinstance(result, tuple) else (result,)
        if len(results) < count:
            raise ValueError(f"{name} gives {len(results)} outputs here, but the node has {count}")
        return tuple(np.asarray(each) if isinstance(each, np.generic) else each for each in results[:count])

    return run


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
