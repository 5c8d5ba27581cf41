"""Undoes `normalize`: makes an optimised model a standard one again, for a file or for another runtime."""

import itertools
from collections.abc import Sequence

import onnx_ir as ir

from gpurt.graph.edit import subgraphs, walk


def restore_form(graph: ir.Graph) -> None:
    """Inputs and outputs keep their names. Any other that is missing or taken gets a number."""
    output_names = [port.name for value in graph.outputs if (port := value.producer())]
    ends = {value.name: value for value in graph.inputs}
    for index, name in enumerate(output_names):
        value = graph.outputs[index] = ends.setdefault(name, graph.outputs[index])
        value.name = name
    nodes = list(walk(graph))
    constants = dict.fromkeys(value for node in nodes for value in node.inputs if value and value.const_value)
    inner = [value for node in nodes for body in subgraphs(node).values() for value in body.inputs]
    inner += [value for node in nodes for value in node.outputs if ends.get(value.name) is not value]
    _name_apart([*constants, *inner], set(ends))
    _name_apart(nodes, set())
    for value in constants:
        graph.register_initializer(value)


def _name_apart(things: Sequence[ir.Value | ir.Node], taken: set[str | None]) -> None:
    numbers = itertools.count()
    for thing in things:
        stem = name = thing.name or ""
        while not name or name in taken:
            name = f"{stem}_{next(numbers)}"
        taken.add(name)
        thing.name = name
