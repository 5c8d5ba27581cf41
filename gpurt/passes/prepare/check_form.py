"""Refuses a graph that is past a limit, or whose nodes do not have the form that ONNX gives their ops.

Later passes rely on it: an attribute has its op's type, a needed input is there, and so is each value's source.
"""

import functools
from collections import ChainMap

import onnx
import onnx_ir as ir
from onnx.defs import OpSchema

from gpurt.graph import limits
from gpurt.graph.edit import subgraphs
from gpurt.support.errors import Error

_LABEL = "The model"
_LISTS = (ir.AttributeType.INTS, ir.AttributeType.FLOATS, ir.AttributeType.STRINGS)


def check_form(graph: ir.Graph) -> None:
    if not graph.outputs:
        raise Error("Expected a model with outputs, but it has none. Export the model again.")
    opsets = dict(graph.opset_imports)
    limits.require_at_most(limits.MOST_NODES, _check_graph(graph, opsets, ChainMap(), 0, 0), "nodes", _LABEL)


def check_node(node: ir.Node, opsets: dict[str, int]) -> None:
    if problem := _problem(node, opsets):
        raise Error(f"The model is malformed: {node.op_type} node {node.name!r} {problem}. Export the model again.")


def _check_graph(graph: ir.Graph, opsets: dict[str, int], outer: ChainMap, depth: int, loops: int) -> int:
    """Gives the count of nodes."""
    limits.require_at_most(limits.MOST_NESTING, depth, "levels of nested control flow", _LABEL)
    limits.require_at_most(limits.MOST_LOOP_NESTING, loops, "levels of nested loops", _LABEL)
    for value in graph.inputs:
        if isinstance(value.type, ir.TensorType) and value.dtype == ir.DataType.UNDEFINED and not depth:
            raise Error(f"Expected a type for the input {value.name!r}, but it has none. Export the model again.")
        limits.require_at_most(limits.MOST_RANK, len(value.shape or ()), "axes", f"The input {value.name!r}")
    defined = outer.new_child(dict.fromkeys(graph.inputs))
    own, count = defined.maps[0], len(graph)

    def require_source(value: ir.Value | None) -> None:
        if value is not None and value not in own and value.const_value is None and value not in defined:
            raise Error(f"Expected {value.name!r} to be computed before it is used, but it is not. Export it again.")

    for node in graph:
        check_node(node, opsets)
        for operand in node.inputs:
            require_source(operand)
        for body in subgraphs(node).values():
            count += _check_graph(body, opsets, defined, depth + 1, loops + (node.op_type == "Loop"))
        own.update(dict.fromkeys(node.outputs))
    for value in graph.outputs:
        require_source(value)
    return count


@functools.lru_cache(maxsize=1024)
def _form(op_type: str, domain: str, opset: int) -> tuple[OpSchema, dict[str, int], list[int], int | None] | None:
    """The schema, its attributes' types, the inputs that must be there, and where any number of those start."""
    if not 0 < opset < 2**31 or not onnx.defs.has(op_type, opset, domain):
        return None
    schema = onnx.defs.get_schema(op_type, opset, domain)
    options, kinds = [each.option for each in schema.inputs], OpSchema.FormalParameterOption
    return (
        schema,
        {name: ir.AttributeType[each.type.name] for name, each in schema.attributes.items()},  # type: ignore[attr-defined]
        [index for index, option in enumerate(options) if option == kinds.Single],
        options.index(kinds.Variadic) if kinds.Variadic in options else None,
    )


def _problem(node: ir.Node, opsets: dict[str, int]) -> str | None:
    texts: list[object] = [node.op_type, node.domain, node.name or "", *node.attributes]
    if not all(isinstance(text, str) for text in texts):  # Protobuf gives bytes where it finds no UTF-8.
        return "has a name that is not text"
    for name, attribute in node.attributes.items():
        if attribute.is_ref() or attribute.value is None:
            return f"has no value for the attribute {name!r}"
    if (form := _form(node.op_type, node.domain, opsets.get(node.domain, 1))) is None:
        return None
    schema, types, needed, rest = form
    for name, attribute in node.attributes.items():
        if attribute.type == ir.AttributeType.STRING and not isinstance(attribute.value, str):
            return f"needs text for the attribute {name!r}, not {attribute.value!r:.60}"
        wanted = types.get(name, attribute.type)
        is_empty_list = wanted in _LISTS and attribute.type in _LISTS and not attribute.value
        if wanted != attribute.type and not is_empty_list:
            return f"needs {ir.AttributeType(wanted).name} for the attribute {name!r}, not {attribute.type.name}"
    inputs = node.inputs
    for index in needed if rest is None else [*needed, *range(rest, max(len(inputs), schema.min_input))]:
        if index >= len(inputs) or inputs[index] is None:
            return f"lacks its input {index}"
    if len(node.outputs) > schema.max_output:
        return f"gives at most {schema.max_output} outputs, not {len(node.outputs)}"
    return _body_problem(node)


def _body_problem(node: ir.Node) -> str | None:
    given, wanted = len(node.inputs), len(node.outputs)
    for name, body in subgraphs(node).items():
        counts = {"If": (0, wanted), "Loop": (max(given, 2), wanted + 1)}.get(node.op_type, (given, wanted))
        if (len(body.inputs), len(body.outputs)) != counts:
            return (
                f"needs a {name} with {counts[0]} inputs and {counts[1]} outputs, "
                f"not {len(body.inputs)} and {len(body.outputs)}"
            )
    return None
