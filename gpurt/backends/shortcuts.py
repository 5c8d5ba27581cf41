"""Finds two convolutions whose results are only added, as a residual block's last layer and its projection are."""

from collections.abc import Container, Sequence

import onnx_ir as ir

from gpurt.backends.fusion import Group, only_reader
from gpurt.graph.facts import Operation
from gpurt.kernels_cuda.conv import paired


def join_shortcuts(
    kernel_nodes: Sequence[ir.Node], groups: dict[ir.Node, Group], idle: Container[ir.Node], kept: Container[ir.Value]
) -> None:
    for node in kernel_nodes:
        if groups[node].nodes != [node] or (adding := only_reader(node.outputs[0], idle, kept)) is None:
            continue
        group = groups.get(adding)
        if group is None or (anchor := group.anchor) is None or group.nodes[0] is not anchor or adding.op_type != "Add":
            continue
        if only_reader(anchor.outputs[0], idle, kept) is adding and paired.suits(Operation(anchor), Operation(node)):
            group.addend, groups[node] = groups[node], group
