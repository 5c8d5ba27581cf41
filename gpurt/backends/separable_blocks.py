"""Finds the depthwise convolutions that can share a kernel with the pointwise ones around them."""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import onnx_ir as ir

from gpurt.backends.fusion import Group, make_site, only_reader
from gpurt.graph.dims import Dim, minimum, select
from gpurt.graph.facts import FLOATS, Operation, constant, facts
from gpurt.kernels_cuda.conv import expansion, inverted_residual, separable
from gpurt.kernels_cuda.conv.expansion import Expansion
from gpurt.kernels_cuda.conv.inverted_residual import InvertedResidual
from gpurt.kernels_cuda.conv.separable_tiles import Tile, choose_tiles
from gpurt.kernels_cuda.conv.separable_weights import InnerLayer, Layers
from gpurt.kernels_cuda.launch.site import Scope, Storage, Target
from gpurt.plan.steps import Launch
from gpurt.plan.tensors import Tensor


@dataclass(frozen=True, eq=False)
class Separable:
    """A depthwise convolution and the pointwise one after it, with or without one before it."""

    groups: Sequence[Group]
    layers: Layers
    tiles: Mapping[Tile, Dim]

    @property
    def when(self) -> Dim:
        return minimum(sum(self.tiles.values()), 1)

    def launches(self, scope: Scope) -> list[Launch]:
        last = self.groups[-1]
        return separable.launches(self.layers, self.tiles, make_site(last, scope), scope.tensor(last.result))


@dataclass(frozen=True, eq=False)
class Expanding:
    """A pointwise convolution and the depthwise one after it, with or without the pointwise one after that."""

    groups: Sequence[Group]
    layers: Expansion
    when: Dim
    is_averaged: bool  # Whether squeeze-and-excite follows.

    def launches(self, scope: Scope) -> list[Launch]:
        sites = [make_site(group, scope) for group in self.groups]
        if isinstance(self.layers, InvertedResidual):
            return [inverted_residual.launch(self.layers, sites, self.when)]
        return [expansion.launch(self.layers, sites, self.when, has_sums=self.is_averaged)]


@dataclass(eq=False)
class Block:
    """Groups that each feed only the next, and run where the last one would.

    A size picks some fusions, of which no two share a group. The other groups then run their own kernels.
    """

    groups: list[Group]
    fusions: list[Separable | Expanding] = field(default_factory=list)

    @property
    def nodes(self) -> list[ir.Node]:
        return [node for group in self.groups for node in group.nodes]

    def unless_fused(self, when: Dim, groups: Sequence[Group]) -> Dim:
        for fusion in self.fusions:
            if any(group in groups for group in fusion.groups):
                when = select(fusion.when, 0, when)
        return when

    @cached_property
    def _leading(self) -> list[Separable | Expanding]:
        """The fusions that `explain()` lists. Those that overlap them count as their alternatives."""
        leading: list[Separable | Expanding] = []
        for fusion in self.fusions:
            if not any(group in other.groups for other in leading for group in fusion.groups):
                leading.append(fusion)
        return leading

    def fused_launches(self, fusion: Separable | Expanding, scope: Scope) -> list[Launch]:
        launches = fusion.launches(scope)
        return launches if fusion in self._leading else [replace(each, is_alternative=True) for each in launches]

    def own_launches(self, group: Group, launches: Sequence[Launch], scope: Scope) -> list[Launch]:
        """Of the launches made for a group, those that can still run. Its result may now need no memory."""
        buffer = scope.tensor(group.result).buffer
        for fusion in self.fusions:
            if group in fusion.groups[:-1]:
                buffer.nbytes = select(fusion.when, 0, buffer.nbytes)
        if any(group in fusion.groups for fusion in self._leading):
            launches = [replace(launch, is_alternative=True) for launch in launches]
        kept = [replace(launch, when=self.unless_fused(launch.when, [group])) for launch in launches]
        return [launch for launch in kept if launch.when != 0]


def find_blocks(
    kernel_nodes: Sequence[ir.Node],
    groups: Mapping[ir.Node, Group],
    idle: Container[ir.Node],
    kept: Container[ir.Value],
    target: Target,
) -> dict[ir.Node, Block]:
    """Each node's block. Where fusions overlap, those that end in a pointwise convolution go first."""
    blocks: dict[Group, Block] = {}
    averaged = {group.gate.averaged for group in groups.values() if group.gate is not None}

    def anchored(node: ir.Node | None) -> Group | None:
        group = None if node is None else groups.get(node)
        return group if group is not None and group.anchor is node and group.nodes[0] is node else None

    def feeds(group: Group, reader: ir.Node) -> bool:
        is_private = only_reader(group.result, idle, kept) is reader and reader.inputs[0] is group.result
        known = facts(group.result)
        return is_private and known.channels_last and known.dtype == Operation(group.nodes[0]).dtype()

    def pointwise_before(node: ir.Node) -> Group | None:
        maker = Operation(node).value(0).producer()
        first = anchored(groups[maker].anchor) if maker and maker in groups else None
        return first if first and separable.is_pointwise(Operation(first.nodes[0])) and feeds(first, node) else None

    def pointwise_after(middle: Group) -> Group | None:
        reader = only_reader(middle.result, idle, kept)
        return (
            anchored(reader)
            if reader and reader in groups and separable.is_pointwise(Operation(reader)) and feeds(middle, reader)
            else None
        )

    def add_expanding(members: list[Group], layers: Expansion) -> None:
        parts = dict.fromkeys(blocks.get(group) or Block([group]) for group in members)
        joined = Block([x for part in parts for x in part.groups], [x for part in parts for x in part.fusions])
        if (when := joined.unless_fused(layers.when, members)) != 0:
            joined.fusions.append(Expanding(members, layers, when, members[-1].result in averaged))
            blocks.update(dict.fromkeys(joined.groups, joined))

    def forms(middle: Group) -> Iterator[tuple[list[Group], Layers]]:
        """The candidates: first with the convolution that expands, and then without."""
        if (last := pointwise_after(middle)) is None or (depthwise := _inner_layer(middle, target)) is None:
            return
        reader = last.nodes[0]
        first = pointwise_before(middle.nodes[0])
        if first is not None and first not in blocks and (expand := _inner_layer(first, target)) is not None:
            yield [first, middle, last], Layers(expand, depthwise, Operation(reader))
        yield [middle, last], Layers(None, depthwise, Operation(reader))

    middles = [group for node in kernel_nodes if (group := anchored(node)) and separable.is_depthwise(Operation(node))]
    for middle in middles:
        for members, layers in forms(middle):
            if tiles := choose_tiles(layers, target):
                blocks |= dict.fromkeys(members, Block(members, [Separable(members, layers, tiles)]))
                break
    for middle in middles:
        if (first := pointwise_before(middle.nodes[0])) is None:
            continue
        pair = (Operation(first.nodes[0]), Operation(middle.nodes[0]))
        last = pointwise_after(middle)
        if last and (whole := inverted_residual.fitted(*pair, Operation(last.nodes[0]), target)):
            add_expanding([first, middle, last], whole)
        add_expanding([first, middle], Expansion(*pair, target))
    return {node: block for group, block in blocks.items() for node in group.nodes}


def _inner_layer(group: Group, target: Target) -> InnerLayer | None:
    """None if the chain reads anything but constants that are the same at every pixel."""
    assert group.anchor is not None
    own = {node.outputs[0] for node in group.nodes}
    operands = (value for node in group.chain for value in node.inputs if value is not None and value not in own)
    if any(constant(value) is None for value in operands):
        return None
    # In a scope of their own the operands keep their data, which goes among the block's weights.
    site = make_site(group, Scope(target, Storage()))
    if not all(map(_is_by_channel, site.formula.operands)):
        return None
    return InnerLayer(Operation(group.anchor), site.formula)


def _is_by_channel(operand: object) -> bool:
    return isinstance(operand, Tensor) and operand.dtype in FLOATS and operand.shape[-3:] == (operand.size, 1, 1)
