"""What shapes take for granted so as to stay simple. At a size that breaks it, the graph runs without them."""

from gpurt.graph.dims import Dim
from gpurt.graph.facts import Operation, Requirement, requirements
from gpurt.support.errors import Error


class Assumption(Requirement):
    """Unlike another requirement, it is gpurt's need and not the model's."""


class UnplannedSizeError(Error):
    """An assumption does not hold."""


def assume(operation: Operation, holds: Dim, need: str) -> None:
    if holds != 1:
        requirements(operation.node).append(Assumption(holds, operation.node, need))
