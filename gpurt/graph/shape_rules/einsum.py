"""Einsum."""

from gpurt.graph.dims import Dim
from gpurt.graph.facts import Facts, Operation
from gpurt.graph.geometry.einsum import einsum_labels
from gpurt.graph.shape_rules.registry import broadcast_shapes, result, rule


@rule("Einsum")
def einsum(operation: Operation) -> Facts:
    inputs, output = einsum_labels(operation)
    found: dict[str, list[tuple[Dim]]] = {}
    for index, labels in enumerate(inputs):
        for label, size in zip(labels, operation.shape(index), strict=True):
            found.setdefault(label, []).append((size,))
    sizes = {label: broadcast_shapes(operation, each)[0] for label, each in found.items()}
    return result(operation, [sizes[label] for label in output])
