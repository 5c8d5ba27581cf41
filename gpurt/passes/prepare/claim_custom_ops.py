"""Hands users' ops the nodes that bear their names, in any domain. Standard ops stay gpurt's own."""

import onnx_ir as ir

from gpurt.numpy_ops.registry import OPERATORS


def claim_custom_ops(graph: ir.Graph) -> None:
    for node in graph.all_nodes():
        if node.domain or node.op_type not in OPERATORS:
            names = (f"custom::{node.domain}::{node.op_type}", f"custom::{node.op_type}")
            if name := next(filter(OPERATORS.__contains__, names), None):
                node.domain, node.op_type = "", name
