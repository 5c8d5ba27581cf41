"""Divides a graph into the fewest subgraphs for engines that leave it acyclic."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from gpurt import numpy_ops
from gpurt.backends.fusion import scales_integer_sums
from gpurt.backends.placement import Where, place_nodes
from gpurt.graph.dims import Dim, less, symbols_in
from gpurt.graph.edit import captured, is_port, subgraphs
from gpurt.graph.facts import Operation, facts, requirements, symbols_of
from gpurt.trt import attention, turing
from gpurt.trt.options import TensorRtOptions
from gpurt.trt.ranges import open_axes

# The parser takes float64 too, but computes it in float32.
_TYPES = {"bool", "int8", "uint8", "int32", "int64", "float16", "bfloat16", "float32"}
_TYPES |= {"int4", "float8_e4m3fn", "float4_e2m1fn"}
_INDEXED = {"Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND"}


@dataclass(frozen=True)
class Subgraph:
    nodes: tuple[ir.Node, ...]
    outputs: tuple[ir.Value, ...]


class Partition:
    """`reasons` says why a node that computes is in no engine. Add to it, and `subgraphs` divides anew."""

    def __init__(self, graph: ir.Graph, options: TensorRtOptions, *, for_turing: bool = False) -> None:
        self._graph, self._options = graph, options
        self._symbols = {symbol for _, _, symbol in open_axes(graph)}
        places = place_nodes(graph)
        self._idle = {node for node, (where, _) in places.items() if where is Where.SIZES}
        self._from_data = set(graph.inputs)
        self._candidates: set[ir.Node] = set()
        self.reasons: dict[ir.Node, str] = {}
        for node, (where, fallback) in places.items():
            if not self._follows_from_sizes(node) and not self._from_data.isdisjoint(_reads(node)):
                self._from_data.update(node.outputs)
            if subgraphs(node):
                self.reasons[node] = "control flow runs on the host"
            elif not is_port(node) and (where is Where.KERNEL or fallback):
                self._candidates.add(node)
                if reason := self._declines(node) or (for_turing and turing.declines(node)):
                    self.reasons[node] = reason

    def subgraphs(self) -> list[Subgraph]:
        while True:
            by_phase: dict[int, list[ir.Node]] = {}
            for node, phase in self._phases().items():
                if phase % 2:
                    by_phase.setdefault(phase, []).append(node)
            least = self._options.min_subgraph_size
            small = [node for nodes in by_phase.values() if len(nodes) < least for node in nodes]
            if not small:
                return [self._subgraph(by_phase[phase]) for phase in sorted(by_phase)]
            self.reasons |= dict.fromkeys(small, f"its subgraph has fewer ops than min_subgraph_size, {least}")

    def order(self) -> list[ir.Node]:
        """A running order of all nodes in which those of each subgraph lie together."""
        phases = self._phases()
        return sorted(phases, key=phases.__getitem__)

    def conditions(self) -> list[Dim]:
        """What the inputs' sizes must meet for engines to run: the model's own needs, and no tensor empty."""
        found = [need.holds for node in self._graph for need in requirements(node)]
        values = (value for node in self._graph if self._is_taken(node) for value in (*node.inputs, *node.outputs))
        sizes = dict.fromkeys(size for value in values if value is not None for size in facts(value).shape or ())
        found += [less(0, size) for size in sizes]
        return [holds for holds in dict.fromkeys(found) if symbols_in([holds]) <= self._symbols]

    def _is_taken(self, node: ir.Node) -> bool:
        return node in self._candidates and node not in self.reasons

    def _phases(self) -> dict[ir.Node, int]:
        """Native nodes run in even phases and engines in odd ones, each node as early as it can.

        No node comes in an earlier phase than what it reads, so no path leaves a subgraph and comes back.
        """
        phases: dict[ir.Node, int] = {}
        for node in self._graph:
            sources = [] if self._follows_from_sizes(node) else [value.producer() for value in _reads(node)]
            ready = max((phases[source] for source in sources if source is not None), default=0)
            phases[node] = ready + (ready % 2 != self._is_taken(node))
        return phases

    def _follows_from_sizes(self, node: ir.Node) -> bool:
        """Such a node is known before anything runs, whichever value's shape it reads."""
        contents = [facts(value).content for value in node.outputs]
        dims = [need.holds for need in requirements(node)]
        dims += [dim for each in contents if each is not None for dim in each.ravel()]
        return all(each is not None for each in contents) and symbols_in(dims) <= self._symbols

    def _subgraph(self, nodes: list[ir.Node]) -> Subgraph:
        inside = {*nodes, *self._idle}
        values = (value for node in nodes for value in node.outputs)
        return Subgraph(tuple(nodes), tuple(value for value in values if not inside.issuperset(value.consumers())))

    def _declines(self, node: ir.Node) -> str | None:
        if node.op_type in self._options.excluded_ops:
            return "its op type was excluded"
        if scales_integer_sums(node):
            return "TensorRT takes int8 layers only as symmetric Q/DQ"
        if numpy_ops.is_random(node):
            return "a random result cannot be checked"
        operation = Operation(node)
        used = [value for index, value in enumerate(node.outputs) if index == 0 or operation.needs_output(index)]
        for value in (*_reads(node), *used):
            known = facts(value)
            if known.dtype is None or known.dtype.name not in _TYPES:
                return (
                    f"TensorRT does not compute with {'what is not a tensor' if known.dtype is None else known.dtype}"
                )
            elements = np.ravel(() if known.content is None else known.content)
            if known.shape is None or not symbols_in([*known.shape, *elements]) <= self._symbols:
                return "its sizes are found only as it runs, so no range follows from those of the inputs"
            if 0 in known.shape and value.const_value is None:
                return "it has an empty tensor"
        if any(map(symbols_of, used)):
            return "later sizes depend on its result"
        if node.op_type in _INDEXED and node.inputs[1] in self._from_data:
            return "TensorRT would not report an index that is out of range"
        return attention.declines(operation) if node.op_type == "Attention" else None


def _reads(node: ir.Node) -> list[ir.Value]:
    own = [value for value in node.inputs if value is not None]
    return own + [value for body in subgraphs(node).values() for value in captured(body)]
