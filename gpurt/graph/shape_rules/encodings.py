"""Ops that encode positions and classes."""

from gpurt.graph.dims import at_most, equal, product
from gpurt.graph.facts import Facts, Operation
from gpurt.graph.shape_rules.registry import require_broadcast, require_shape, result, rule


@rule("OneHot")
def one_hot(operation: Operation) -> Facts:
    sizes, depth = list(operation.shape()), int(operation.fixed(1).item())
    operation.require(at_most(0, depth), "a depth that is not negative")
    require_shape(operation, 2, [2], "a value for off and one for on")
    sizes.insert(operation.axis(-1, len(sizes) + 1), depth)
    return result(operation, sizes, operation.dtype(2))


@rule("RotaryEmbedding")
def rotary_embedding(operation: Operation) -> Facts:
    if operation.rank() == 3:
        (batch, length, hidden), heads = operation.shape(), operation.attribute("num_heads", 0)
        operation.require(equal(hidden % heads, 0), "a width that divides into its heads")
        width = hidden // heads
    else:
        batch, _, length, width = operation.shape()
    rotated = operation.attribute("rotary_embedding_dim") or width
    *positions, angles = operation.shape(1)
    fits = product((equal(2 * angles, rotated), at_most(rotated, width)))
    operation.require(fits, "one angle for each pair of elements that it turns")
    require_shape(operation, 2, operation.shape(1), "as many sines as cosines")
    operation.require(int(len(positions) == (1 if operation.has(3) else 2)), "a row of angles for each position")
    require_broadcast(operation, operation.shape(3) if operation.has(3) else tuple(positions), (batch, length))
    return result(operation, operation.shape())
