"""Reading and rewriting a graph in place.

A constant is a value with `const_value` that no graph owns, so it is freed with its last use. Each output of a
graph comes from an Identity of its own, its port, so a rewrite can replace any other value freely.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from gpurt.graph.facts import FLOATS, constant, facts
from gpurt.graph.shapes.inference import has_exact_shapes, infer_node

ORIGIN = "origin"  # In a value's meta, if someone asks: the value of the model's file that it equals.
FOLLOWS = "follows"  # In a value's meta, while a pass has set aside an op that is to be applied to it.


def subgraphs(node: ir.Node) -> dict[str, ir.Graph]:
    return {name: each.as_graph() for name, each in node.attributes.items() if each.type == ir.AttributeType.GRAPH}


def walk(graph: ir.Graph) -> Iterator[ir.Node]:
    """All nodes in running order, with a node's subgraphs after it. Nodes may be added and removed meanwhile."""
    for node in graph:
        yield node
        if node.graph is not None:
            for body in subgraphs(node).values():
                yield from walk(body)


def captured(body: ir.Graph) -> list[ir.Value]:
    """The outer values that a subgraph reads, constants aside."""
    nodes = list(walk(body))
    inner = {*body.inputs, *(value for node in nodes for value in node.outputs)}
    inner.update(value for node in nodes for nested in subgraphs(node).values() for value in nested.inputs)
    used = (value for node in nodes for value in node.inputs if value is not None)
    return list(dict.fromkeys(value for value in used if value not in inner and value.const_value is None))


def is_port(node: ir.Node) -> bool:
    return any(value.is_graph_output() for value in node.outputs)


def new_constant(array: np.ndarray | np.generic, name: str | None = None) -> ir.Value:
    frozen = np.require(np.asarray(array), requirements=["A", "C"]).view()
    frozen.flags.writeable = False
    return ir.Value(name=name, const_value=ir.Tensor(frozen))


def insert(
    before: ir.Node,
    op_type: str,
    inputs: Sequence[ir.Value | np.ndarray | None],
    *,
    outputs: int = 1,
    **attributes: Any,
) -> ir.Node:
    """Adds a node, and infers its outputs. It takes the name of `before`, which is the one that users know."""
    values = [new_constant(each) if isinstance(each, np.ndarray) else each for each in inputs]
    node = ir.node(op_type, values, attributes, num_outputs=outputs, name=before.name)
    assert before.graph is not None
    before.graph.insert_before(before, node)
    infer_node(node)
    return node


def apply(before: ir.Node, op_type: str, *inputs: ir.Value | np.ndarray | None, **attributes: Any) -> ir.Value:
    return insert(before, op_type, inputs, **attributes).outputs[0]


def redirect(old: ir.Value, new: ir.Value) -> None:
    for key in (ORIGIN, FOLLOWS):
        if key in old.meta:
            new.meta[key] = old.meta[key]
    for user, index in list(old.uses()):
        user.replace_input_with(index, new)


def remove(node: ir.Node) -> None:
    for each in (node, *(inner for body in subgraphs(node).values() for inner in walk(body))):
        for index in range(len(each.inputs)):
            each.replace_input_with(index, None)
        if each.op_type == "Constant":  # A node and its outputs are a cycle, which would keep the weight.
            each.attributes.clear()
    assert node.graph is not None
    node.graph.remove(node)


def drop_constants(graph: ir.Graph) -> None:
    """Frees the weights of a graph that is finished with. Its nodes are in cycles, so they wait for the collector."""
    for node in walk(graph):
        for value in node.inputs:
            if value is not None:
                value.const_value = None
        for name in [name for name, each in node.attributes.items() if each.type == ir.AttributeType.TENSOR]:
            del node.attributes[name]


def replace(node: ir.Node, *results: ir.Value) -> None:
    """Outputs past the end of `results` must be unused."""
    for old, new in zip(node.outputs, results, strict=False):
        redirect(old, new)
    remove(node)


def producer(value: ir.Value | None, *op_types: str) -> ir.Node | None:
    node = None if value is None else value.producer()
    return node if node is not None and node.op_type in op_types else None


def readers(value: ir.Value) -> list[ir.Node]:
    """The nodes that need the value's elements, and not only sizes that are known without it."""
    return [
        user
        for user in value.consumers()
        if user.op_type not in ("Shape", "Size") or user.graph is not value.graph or not has_exact_shapes(user)
    ]


def only_user(value: ir.Value, *op_types: str) -> ir.Node | None:
    """The one node that reads the value, if it is in the same graph and of one of these types."""
    users = readers(value)
    return users[0] if len(users) == 1 and users[0].op_type in op_types and users[0].graph is value.graph else None


def other_input(node: ir.Node, value: ir.Value) -> ir.Value:
    first, second = node.inputs
    assert first is not None and second is not None
    return second if first is value else first


def scalar(value: ir.Value | None) -> float | None:
    array = constant(value)
    return float(array.item()) if array is not None and array.size == 1 else None


def without_casts(value: ir.Value) -> ir.Value:
    """What the value is before any casts from one float type to another."""
    while facts(value).dtype in FLOATS and (node := producer(value, "Cast")) is not None:
        if (source := node.inputs[0]) is None or facts(source).dtype not in FLOATS:
            break
        value = source
    return value


def cast(before: ir.Node, value: ir.Value, dtype: np.dtype) -> ir.Value:
    """The value in that type. One that was only widened from it is taken as it was."""
    for each in (value, without_casts(value)):
        if facts(each).dtype == dtype:
            return each
    return apply(before, "Cast", value, to=int(ir.DataType.from_numpy(dtype)))
