"""Finds the layer norms that the first MatMul to read them can take in."""

from collections.abc import Container, Sequence

import onnx_ir as ir

from gpurt.backends.fusion import Group
from gpurt.graph.facts import Operation
from gpurt.kernels_cuda.gemm import normed
from gpurt.kernels_cuda.launch.site import Target


def join_norms(
    order: Sequence[ir.Node],
    groups: dict[ir.Node, Group],
    idle: Container[ir.Node],
    kept: Container[ir.Value],
    target: Target,
) -> None:
    position = {node: index for index, node in enumerate(order)}

    def runs_at(node: ir.Node) -> int:
        """A reader within a subgraph counts as the first, which leaves the norm as it is."""
        return position.get(groups[node].nodes[-1] if node in groups else node, -1)

    for node in order:
        if node not in groups or groups[node].nodes != [node]:
            continue
        uses = [use for use in node.outputs[0].uses() if use.node not in idle]
        if not uses or any(Operation(node).needs_output(index) for index in range(1, len(node.outputs))):
            continue
        first, *others = sorted(uses, key=lambda use: runs_at(use.node))
        group = groups.get(first.node)
        if group is None or group.nodes[0] is not first.node or first.node is not group.anchor or first.idx != 0:
            continue
        is_alone = all(groups.get(use.node) is not group for use in others)
        if is_alone and normed.suits(Operation(node), Operation(first.node), target):
            group.norm, group.stores_norm = groups[node], bool(others) or node.outputs[0] in kept
            groups[node] = group
