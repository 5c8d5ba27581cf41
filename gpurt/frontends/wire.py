"""Counts a protobuf file's nodes before it is parsed, since a parsed node takes many times its bytes."""

from collections.abc import Iterator, Mapping

from gpurt.graph import limits

# For each kind of message, the kinds in its fields, by number. Only those that lead to a "node" are listed.
Layout = Mapping[str, Mapping[int, str]]
ONNX: Layout = {
    "file": {7: "graph", 25: "function"},
    "graph": {1: "node"},
    "function": {7: "node"},
    "node": {5: "attribute"},
    "attribute": {6: "graph", 11: "graph"},
}
PROGRAM_DESC: Layout = {"file": {1: "block"}, "block": {4: "node"}, "node": {}}
_SMALL_NODE = 256  # Bytes. Looking for subgraphs in each would be slow, so theirs are counted after parsing.
_FIELDS_PER_NODE = 10


def require_few_nodes(content: bytes | memoryview, layout: Layout, label: object) -> None:
    nodes = count = 0
    most_fields = limits.MOST_NODES * _FIELDS_PER_NODE
    pending = [("file", 0, len(content), -1)]
    while pending:
        kind, start, end, depth = pending.pop()
        limits.require_at_most(limits.MOST_NESTING, depth, "levels of nested control flow", label)
        inner_kinds = layout[kind]
        for number, first, last in fields(content, start, end):
            inner = inner_kinds.get(number)
            count += 1
            nodes += inner == "node"
            if nodes > limits.MOST_NODES or count > most_fields:
                limits.require_at_most(limits.MOST_NODES, nodes, "nodes", label)
                limits.require_at_most(most_fields, count, "nodes, weights and declarations together", label)
            if inner is not None and (inner != "node" or (last - first > _SMALL_NODE and layout["node"])):
                pending.append((inner, first, last, depth + (inner == "graph")))


def fields(content: bytes | memoryview, at: int, end: int) -> Iterator[tuple[int, int, int]]:
    """The number and extent of each field that has a length. Damage ends the list, and is the parser's to report."""
    try:
        while at < end:
            tag, at = _varint(content, at)
            if tag & 7 in (1, 5):
                at += 8 if tag & 7 == 1 else 4
                continue
            number, at = _varint(content, at)
            if tag & 7 == 2 and at + number <= end:
                yield tag >> 3, at, at + number
                at += number
            elif tag & 7:
                return
    except IndexError:
        return


def _varint(content: bytes | memoryview, at: int) -> tuple[int, int]:
    if (number := content[at]) < 128:
        return number, at + 1
    number = 0
    for index in range(10):
        number |= (content[at + index] & 127) << 7 * index
        if content[at + index] < 128:
            return number, at + index + 1
    raise IndexError("the number has no end")
