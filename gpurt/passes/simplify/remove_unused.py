"""Removes nodes that no output depends on."""

import onnx_ir as ir

from gpurt.graph.caches import changes_state
from gpurt.graph.edit import is_port, remove, subgraphs


def remove_unused(graph: ir.Graph) -> None:
    for node in reversed(graph):
        if is_port(node) or changes_state(node) or any(value.uses() for value in node.outputs):
            for body in subgraphs(node).values():
                remove_unused(body)
        else:
            remove(node)
