"""What an op's attributes and weights say of its result when its input's rank is unknown.

A kernel needs ranks, so without this one such value would send all that follows it to the host. Each op here gives that
rank or raises.
"""

from gpurt.graph.dims import Dim
from gpurt.graph.facts import Operation, UnknownError

_FIXED_RANKS = {
    **dict.fromkeys(("BlackmanWindow", "HammingWindow", "HannWindow"), 1),
    **dict.fromkeys(("Flatten", "MelWeightMatrix"), 2),
    **dict.fromkeys(("DepthToSpace", "RoiAlign", "SpaceToDepth"), 4),
}


def implied_sizes(operation: Operation) -> list[Dim | None] | None:
    """Of the first output, with None for a size that is read at run time."""
    try:
        if operation.op_type in ("Conv", "ConvTranspose"):
            return _convolved(operation)
        rank = _implied_rank(operation)
    except (UnknownError, IndexError, TypeError, ValueError):  # A malformed node is left for NumPy to refuse.
        return None
    return None if rank is None else [None] * rank


def _convolved(operation: Operation) -> list[Dim | None]:
    first, second, *window = operation.shape(1)
    filters = first if operation.op_type == "Conv" else second * operation.attribute("group", 1)
    return [None, filters if isinstance(filters, int) else None, *(None for _ in window)]


def _implied_rank(operation: Operation) -> int | None:
    match operation.op_type:
        case "Transpose" if (order := operation.attribute("perm")) is not None:
            return len(order)
        case "AveragePool" | "LpPool" | "MaxPool":
            return len(operation.attribute("kernel_shape")) + 2
        case "Reshape" | "Tile":
            (count,) = operation.shape(1)
            return count if isinstance(count, int) else None
    return _FIXED_RANKS.get(operation.op_type)
