"""Ops that shrink axes."""

from gpurt.graph.dims import Dim, at_most, less, maximum
from gpurt.graph.facts import INT64, Facts, Operation
from gpurt.graph.shape_rules.registry import result, rule

_KINDS = ("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSum", "LogSumExp")
REDUCTIONS = tuple(f"Reduce{kind}" for kind in _KINDS)


def reduced_axes(operation: Operation) -> list[int]:
    """The axes that a Reduce op, ArgMax, ArgMin or a global pooling op removes or leaves at size 1."""
    if operation.op_type.startswith("Global"):
        return list(range(2, operation.rank()))
    if operation.op_type.startswith("Arg"):
        return [operation.axis(0)]
    axes = sorted(set(operation.axes(1))) if operation.has(1) else []
    return axes or ([] if operation.attribute("noop_with_empty_axes") else list(range(operation.rank())))


@rule(*REDUCTIONS, "ArgMax", "ArgMin", "GlobalAveragePool", "GlobalMaxPool")
def reduction(operation: Operation) -> Facts:
    axes, keeps = reduced_axes(operation), operation.attribute("keepdims", 1)
    sizes: list[Dim] = [1 if axis in axes else size for axis, size in enumerate(operation.shape())]
    finds_index = operation.op_type.startswith("Arg")
    if finds_index:
        operation.require(less(0, operation.shape()[axes[0]]), "at least one element to choose from")
    kept = [size for axis, size in enumerate(sizes) if keeps or axis not in axes]
    return result(operation, kept, INT64 if finds_index else None)


@rule("TopK")
def top_k(operation: Operation) -> list[Facts]:
    sizes, axis, (count,) = list(operation.shape()), operation.axis(-1), operation.sizes(1)
    operation.require(at_most(count, sizes[axis]), "at least k elements")
    sizes[axis] = maximum(count, 0)
    return [result(operation, sizes), result(operation, sizes, INT64)]
