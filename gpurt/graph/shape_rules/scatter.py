"""Ops that overwrite chosen elements of their first input."""

from gpurt.graph.dims import is_static, static
from gpurt.graph.facts import Facts, Operation, UnknownError
from gpurt.graph.shape_rules.movement import gather_elements
from gpurt.graph.shape_rules.registry import require_shape, result, rule


@rule("ScatterElements")
def scatter_elements(operation: Operation) -> Facts:
    gather_elements(operation)  # It asks the same of the indices.
    require_shape(operation, 2, operation.shape(1), "one update for each index")
    return result(operation, operation.shape())


@rule("ScatterND")
def scatter_nd(operation: Operation) -> Facts:
    sizes, (*positions, depth) = operation.shape(), operation.shape(1)
    if not is_static([depth]):
        raise UnknownError
    if static(depth) > len(sizes):
        raise ValueError(f"tuples of {depth} indices do not fit rank {len(sizes)}")
    require_shape(operation, 2, [*positions, *sizes[static(depth) :]], "one slice of updates for each tuple of indices")
    return result(operation, sizes)
