"""Builds a concatenation on an earlier one that has its first parts, as in a dense block: each part costs a launch."""

from dataclasses import dataclass, field

import onnx_ir as ir

from gpurt.graph.edit import apply, readers, replace, walk
from gpurt.graph.facts import Operation, facts
from gpurt.graph.shapes.inference import has_exact_shapes


@dataclass
class _Prefix:
    """Some parts in a row."""

    joined: ir.Value | None = None
    longer: dict[ir.Value | None, "_Prefix"] = field(default_factory=dict)


def extend_concatenations(graph: ir.Graph) -> None:
    roots: dict[tuple[ir.Graph | None, int], _Prefix] = {}
    for node in walk(graph):
        if node.op_type != "Concat" or len(node.inputs) < 2 or not has_exact_shapes(node):
            continue
        result, axis = node.outputs[0], Operation(node).axis(0)
        if facts(result).is_small_integer or not readers(result):  # Sizes are worked out with no launch.
            continue
        prefix, earlier, covered = roots.setdefault((node.graph, axis), _Prefix()), None, 0
        for count, part in enumerate(node.inputs):
            if prefix.joined is not None:
                earlier, covered = prefix.joined, count
            prefix = prefix.longer.setdefault(part, _Prefix())
        if earlier is not None:
            result = apply(node, "Concat", earlier, *node.inputs[covered:], axis=axis)
            replace(node, result)
        prefix.joined = result
