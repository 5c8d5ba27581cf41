"""Watches the passes as they run: what each changed, and the graph after any one of them."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import onnx_ir as ir

from gpurt.graph.edit import subgraphs, walk
from gpurt.graph.facts import constant, facts
from gpurt.support.errors import Error

_MOST_SHOWN = 8  # Of a constant's elements.


@dataclass(frozen=True)
class PassRecord:
    """Each dict counts nodes by their op."""

    name: str
    milliseconds: float
    removed: dict[str, int]
    added: dict[str, int]
    changed: dict[str, int]  # These have other inputs or attributes, or results of another type, shape or layout.


class PassLog:
    """For `lower` to call after each pass."""

    def __init__(self, graph: ir.Graph, lists_passes: bool, dump_after: str | None) -> None:
        self.records: list[PassRecord] = []
        self.dump: list[str] = []
        self._dump_after, self._names = dump_after, list[str]()
        self._before = _states(graph) if lists_passes else None

    def __call__(self, name: str, seconds: float, graph: ir.Graph) -> None:
        self._names.append(name)
        if name == self._dump_after:
            self.dump = list(_lines(graph, {}))
        if (before := self._before) is not None:
            after = self._before = _states(graph)
            removed = _count(node for node in before if node not in after)
            added = _count(node for node in after if node not in before)
            changed = _count(node for node in after if before.get(node, after[node]) != after[node])
            self.records.append(PassRecord(name, seconds * 1e3, removed, added, changed))

    def require_dump(self) -> None:
        if self._dump_after is not None and self._dump_after not in self._names:
            raise Error(f"No pass named {self._dump_after!r} ran. With these options, use {', '.join(self._names)}.")


def _count(nodes: Iterable[ir.Node]) -> dict[str, int]:
    return dict(Counter(node.op_type for node in nodes).most_common())


def _states(graph: ir.Graph) -> dict[ir.Node, object]:
    states: dict[ir.Node, object] = {}
    for node in walk(graph):
        attributes, results = list(map(id, node.attributes.values())), list(map(_type, node.outputs))
        states[node] = (node.op_type, tuple(node.inputs), attributes, results)
    return states


def _type(value: ir.Value) -> str:
    """Before shapes are inferred, nothing is known of a node's results."""
    known = facts(value)
    shape = "" if known.shape is None else str(list(known.shape))
    return f"{'?' if known.dtype is None else known.dtype}{shape}{' channels-last' * known.channels_last}"


def _lines(graph: ir.Graph, names: dict[ir.Value, str]) -> Iterator[str]:
    """Values are numbered, since rewrites leave many without a name."""

    def define(value: ir.Value) -> str:
        names[value] = f"%{len(names)}"
        return f"{names[value]}: {_type(value)}"

    def use(value: ir.Value | None) -> str:
        if value is None or value in names:
            return "-" if value is None else names[value]
        array = constant(value)
        return str(array.tolist()) if array is not None and array.size <= _MOST_SHOWN else f"weight {_type(value)}"

    yield from (f"{define(value)} = input {value.name!r}" for value in graph.inputs)
    for node in graph:
        bodies = subgraphs(node)
        attributes = (f"{key}={_attribute(each)}" for key, each in node.attributes.items() if key not in bodies)
        arguments = ", ".join([*map(use, node.inputs), *attributes])
        yield f"{', '.join(map(define, node.outputs))} = {node.op_type}({arguments})  # {node.name!r}"
        for key, body in bodies.items():
            yield from (f"  {key}:", *(f"    {line}" for line in _lines(body, names)))
    yield f"return {', '.join(map(use, graph.outputs))}"


def _attribute(attribute: ir.Attr) -> str:
    value = attribute.value
    return f"{value.dtype.numpy()}{list(value.shape)}" if attribute.type == ir.AttributeType.TENSOR else repr(value)
