"""Ops whose sizes depend on the data. Only their padded forms have rules, and those have a count as a second output."""

from gpurt.graph.counts import JOINED_POSITIONS, REFIT, SIZES, formulas_of
from gpurt.graph.dims import Dim, equal, maximum, minimum, product
from gpurt.graph.facts import INT64, Facts, Operation, UnknownError
from gpurt.graph.shape_rules.registry import agreed, result, rule

_COUNT = ()


@rule("NonZero")
def nonzero(operation: Operation) -> list[Facts]:
    if len(operation.node.outputs) == 1:
        raise UnknownError
    return [Facts(INT64, (operation.rank(), product(operation.shape()))), Facts(INT64, _COUNT)]


def most_survivors(operation: Operation) -> Dim:
    """Of one class of one image."""
    (limit,) = operation.sizes(2) if operation.has(2) else (0,)
    size = operation.shape(1)[2]
    return size if isinstance(limit, int) and limit >= 2**31 - 1 else minimum(maximum(limit, 0), size)


def require_boxes_for_scores(operation: Operation) -> None:
    (images, size, corners), (scored_images, _, scored) = operation.shape(0), operation.shape(1)
    for pair in ((images, scored_images), (size, scored), (corners, 4)):
        agreed(operation, pair, "four coordinates for each box that it has scores of")
    for index in filter(operation.has, (3, 4)):
        operation.require(equal(product(operation.shape(index)), 1), "one number for each threshold")


@rule("NonMaxSuppression")
def non_max_suppression(operation: Operation) -> list[Facts]:
    if len(operation.node.outputs) == 1:
        raise UnknownError
    require_boxes_for_scores(operation)
    return [Facts(INT64, (product(operation.shape(1)[:2]) * most_survivors(operation), 3)), Facts(INT64, _COUNT)]


@rule(SIZES)
def sizes(operation: Operation) -> Facts:
    formulas = formulas_of(operation.node)
    return Facts(formulas.dtype, formulas.dims.shape, None if formulas.counts else formulas.dims)


@rule(JOINED_POSITIONS)
def joined_positions(operation: Operation) -> Facts:
    return Facts(INT64, (sum(formulas_of(operation.node).dims),))


@rule(REFIT)
def refit(operation: Operation) -> Facts:
    return result(operation, list(formulas_of(operation.node).dims))
