"""Fused attention."""

from gpurt.graph.dims import Dim
from gpurt.graph.facts import BOOL, FLOATS, Operation
from gpurt.kernels_cuda.attention.problem import AttentionProblem, Extension
from gpurt.kernels_cuda.launch.launcher import either, launcher, needs_floats
from gpurt.kernels_cuda.launch.site import Site
from gpurt.plan.steps import Launch
from gpurt.plan.tensors import Tensor

MAX_HEAD_DIM = 256  # Past this a head does not fit in registers, and separate GEMMs do better.
_HEAD_COUNTS = ("q_num_heads", "kv_num_heads", "kv_num_heads")


def _head_dim(operation: Operation, index: int) -> Dim:
    return operation.shape(index)[-1] // (operation.attribute(_HEAD_COUNTS[index]) if operation.rank() == 3 else 1)


def declines(operation: Operation) -> str | None:
    if any(operation.attribute(f"{side}_window_size", -1) >= 0 for side in ("left", "right")):
        return "its kernel has no sliding window"
    if not all(isinstance(width := _head_dim(operation, i), int) and 0 < width <= MAX_HEAD_DIM for i in range(3)):
        return f"its kernel takes heads of a fixed width up to {MAX_HEAD_DIM}"
    if operation.dtype(2) != operation.dtype(1) or (operation.has(3) and operation.dtype(3) not in (BOOL, *FLOATS)):
        return "its kernel does not take this mix of types"
    return needs_floats(operation)


def by_head(tensor: Tensor, heads: int) -> Tensor:
    """[batch, heads, length, head dimension]. A tensor of rank 4 has that shape already."""
    if tensor.rank == 4:
        return tensor
    (batch, length, width), (outer, row, column) = tensor.shape, tensor.strides
    return tensor.view((batch, heads, length, width // heads), (outer, column * (width // heads), row, column))


def heads_side_by_side(site: Site) -> Tensor:
    """The output, stored so that the usual transpose and reshape that follow are views."""
    return by_head(site.output_in_order((0, 2, 1, 3) if site.rank() == 4 else ()), site.attribute("q_num_heads"))


@launcher("Attention", declines=declines)
def attention(site: Site) -> list[Launch]:
    q, k, v = (by_head(site.input(index), site.attribute(name)) for index, name in enumerate(_HEAD_COUNTS))
    problem = AttentionProblem(site, q, k, v, heads_side_by_side(site))
    if q.shape[2] == k.shape[2]:  # With few queries there are few keys too, which is not worth a second kernel.
        return problem.for_many_queries()
    return either([problem.for_few_queries(Extension())], problem.for_many_queries(1 - problem.has_few_queries))
