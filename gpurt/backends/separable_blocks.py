"""Finds the depthwise convolutions that can share a kernel with the pointwise ones around them."""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import onnx_ir as ir

from gpurt.backends.fusion import Group, make_site, only_reader
from gpurt.graph.dims import Dim, minimum, select
from gpurt.graph.facts import FLOATS, Operation, constant, facts
from gpurt.kernels_cuda.conv import separable
from gpurt.kernels_cuda.conv.separable_tiles import Tile, choose_tiles
from gpurt.kernels_cuda.conv.separable_weights import InnerLayer, Layers
from gpurt.kernels_cuda.launch.site import Scope, Storage, Target
from gpurt.plan.steps import Launch
from gpurt.plan.tensors import Tensor


@dataclass(frozen=True, eq=False)
class SeparableBlock:
    """It runs where its last node would: as one kernel at the sizes where a tile is chosen, or else group by group."""

    groups: Sequence[Group]
    layers: Layers
    tiles: Mapping[Tile, Dim]

    @property
    def nodes(self) -> list[ir.Node]:
        return [node for group in self.groups for node in group.nodes]


def find_blocks(
    kernel_nodes: Sequence[ir.Node],
    groups: Mapping[ir.Node, Group],
    idle: Container[ir.Node],
    kept: Container[ir.Value],
    target: Target,
) -> dict[ir.Node, SeparableBlock]:
    """Each node's block. A pointwise convolution between two depthwise ones goes with the first."""

    def anchored(node: ir.Node | None) -> Group | None:
        group = None if node is None else groups.get(node)
        return group if group is not None and group.anchor is node and group.nodes[0] is node else None

    def inner_layer(group: Group, reader: ir.Node) -> InnerLayer | None:
        is_private = only_reader(group.result, idle, kept) is reader and reader.inputs[0] is group.result
        return _inner_layer(group, target) if is_private and facts(group.result).channels_last else None

    def forms(node: ir.Node) -> Iterator[tuple[list[Group], Layers]]:
        """The candidate blocks: first with the convolution that expands, and then without."""
        if node in blocks or (middle := anchored(node)) is None or not separable.is_depthwise(Operation(node)):
            return
        reader = only_reader(middle.result, idle, kept)
        if reader is None or (last := anchored(reader)) is None or not separable.is_pointwise(Operation(reader)):
            return
        if (depthwise := inner_layer(middle, reader)) is None:
            return
        maker = Operation(node).value(0).producer()
        first = None if maker is None or maker in blocks or maker not in groups else anchored(groups[maker].anchor)
        expand = None if first is None else inner_layer(first, node)
        if first is not None and expand is not None and separable.is_pointwise(expand.convolution):
            yield [first, middle, last], Layers(expand, depthwise, Operation(reader))
        yield [middle, last], Layers(None, depthwise, Operation(reader))

    blocks: dict[ir.Node, SeparableBlock] = {}
    for node in kernel_nodes:
        for members, layers in forms(node):
            if tiles := choose_tiles(layers, target):
                block = SeparableBlock(members, layers, tiles)
                blocks |= dict.fromkeys(block.nodes, block)
                break
    return blocks


def _inner_layer(group: Group, target: Target) -> InnerLayer | None:
    """None if the chain reads anything but constants that are the same at every pixel."""
    assert group.anchor is not None
    own = {node.outputs[0] for node in group.nodes}
    operands = (value for node in group.chain for value in node.inputs if value is not None and value not in own)
    if group.anchor.op_type != "Conv" or any(constant(value) is None for value in operands):
        return None
    # In a scope of their own the operands keep their data, which goes among the block's weights.
    site = make_site(group, Scope(target, Storage()))
    if facts(group.result).dtype != site.dtype() or not all(map(_is_by_channel, site.formula.operands)):
        return None
    return InnerLayer(Operation(group.anchor), site.formula)


def _is_by_channel(operand: Tensor | Dim) -> bool:
    return isinstance(operand, Tensor) and operand.dtype in FLOATS and operand.shape[-3:] == (operand.size, 1, 1)


def fuse(block: SeparableBlock, separate: Sequence[Launch], scope: Scope) -> tuple[list[Launch], list[Launch]]:
    """The fused launches, and the groups' `separate` ones, which now run only at the sizes where no fused one does."""
    *inner, last = block.groups
    fused = separable.launches(block.layers, block.tiles, make_site(last, scope), scope.tensor(last.result))
    is_apart = 1 - minimum(sum(block.tiles.values()), 1)
    for group in inner:
        buffer = scope.tensor(group.result).buffer
        buffer.nbytes = select(is_apart, buffer.nbytes, 0)
    others = [replace(launch, when=select(is_apart, launch.when, 0), is_alternative=True) for launch in separate]
    return fused, [launch for launch in others if launch.when != 0]
