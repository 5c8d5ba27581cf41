"""What shapes take for granted so as to stay simple. At a size that breaks it, the graph runs without them."""

import onnx_ir as ir

from gpurt.graph.dims import Dim, Symbol, symbols_in
from gpurt.graph.facts import Operation, Requirement, facts, requirements
from gpurt.support.errors import Error


class Assumption(Requirement):
    """Unlike another requirement, it is gpurt's need and not the model's."""


class UnplannedSizeError(Error):
    """An assumption does not hold."""


def assume(operation: Operation, holds: Dim, need: str) -> None:
    if holds != 1:
        requirements(operation.node).append(Assumption(holds, operation.node, need))


class Doubts:
    """The values whose inferred sizes or contents may be wrong where an assumption is broken."""

    def __init__(self) -> None:
        self._sizes: dict[ir.Value | None, set[frozenset[Symbol]]] = {}  # The symbols of each size that is in doubt.

    def __contains__(self, value: ir.Value | None) -> bool:
        return value in self._sizes

    def follow(self, node: ir.Node) -> None:
        """Takes nodes in the graph's order."""
        doubted = {symbols for value in node.inputs for symbols in self._sizes.get(value, ())}
        if any(isinstance(each, Assumption) for each in requirements(node)):
            operation = Operation(node)
            before = dict(enumerate(operation.shape()))
            moved = (size for axis, size in enumerate(operation.output_shape()) if size != before.get(axis))
            doubted |= {frozenset(symbols_in([size])) for size in moved} - {frozenset()}
        for value in node.outputs if doubted else ():
            known = facts(value)
            sizes = (*(known.shape or ()), *(() if known.content is None else known.content.flat))
            held = {frozenset(symbols_in([size])) for size in sizes}
            if kept := {symbols for symbols in doubted if any(symbols <= each for each in held)}:
                self._sizes[value] = kept
