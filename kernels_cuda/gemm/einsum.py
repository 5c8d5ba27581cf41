"""Einsum, where it is a transposition, an outer product or a batched GEMM."""

from collections.abc import Mapping, Sequence

from gpurt.graph.dims import Dim, broadcast, product
from gpurt.graph.facts import Operation
from gpurt.graph.geometry.einsum import einsum_labels
from gpurt.kernels_cuda.elementwise.elementwise import compute
from gpurt.kernels_cuda.elementwise.epilogue import make_epilogue
from gpurt.kernels_cuda.elementwise.formula import Formula
from gpurt.kernels_cuda.gemm.matmul import multiply
from gpurt.kernels_cuda.launch.launcher import launcher, needs_floats
from gpurt.kernels_cuda.launch.site import Site
from gpurt.plan.steps import Launch
from gpurt.plan.tensors import Tensor


def _declines(operation: Operation) -> str | None:
    inputs, output = einsum_labels(operation)
    if len(inputs) > 2:
        return "its kernel takes at most two inputs"
    if any(len(set(labels)) < len(labels) for labels in inputs):
        return "its kernel takes no diagonals"
    if any(sum(label in labels for labels in (*inputs, output)) == 1 for each in inputs for label in each):
        return "its kernel does not sum along an axis of just one input"
    return needs_floats(operation) if len(inputs) == 2 else None


def _grouped(
    site: Site, tensor: Tensor, labels: list[str], groups: Sequence[list[str]], sizes: Mapping[str, Dim]
) -> Tensor:
    """The tensor with one axis for each group of labels."""
    order = [label for group in groups for label in group]
    tensor = tensor.transposed([labels.index(label) for label in order])
    shape = tuple(product(sizes[label] for label in group) for group in groups)
    return site.reshaped(tensor.broadcast_to(tuple(sizes[label] for label in order)), shape)


def _spread(tensor: Tensor, labels: list[str], output: list[str]) -> Tensor:
    """The tensor with the output's axes, of size 1 where it has none."""
    axes = dict(zip(labels, zip(tensor.shape, tensor.strides, strict=True), strict=True))
    chosen = [axes.get(label, (1, 0)) for label in output]
    return tensor.view([size for size, _ in chosen], [stride for _, stride in chosen])


@launcher("Einsum", declines=_declines)
def einsum(site: Site) -> list[Launch]:
    inputs, output = einsum_labels(site)
    if len(inputs) == 1:
        site.set_output(site.input().transposed([inputs[0].index(label) for label in output]))
        return []
    left, right = inputs
    sizes: dict[str, Dim] = {}
    for label, size in zip(left + right, site.shape(0) + site.shape(1), strict=True):
        sizes[label] = broadcast(sizes.get(label, 1), size)
    shared = [label for label in output if label in left and label in right]
    m, n = ([label for label in output if label not in other] for other in (right, left))
    k = [label for label in left if label not in output]
    if not k:
        a, b = (_spread(site.input(index), labels, output) for index, labels in enumerate(inputs))
        return [compute(Formula((a, b), result="x0 * x1"), site.output(channels_last=False))]
    batch = [[label] for label in shared]
    a = _grouped(site, site.input(0), left, [*batch, m, k], sizes)
    b = _grouped(site, site.input(1), right, [*batch, n, k], sizes)

    stored = shared + m + n
    result = Tensor.new(site.output_dtype(), [sizes[label] for label in stored])
    site.set_output(result.transposed([stored.index(label) for label in output]))
    out = site.reshaped(result, (*a.shape[:-1], b.shape[-2]))
    return multiply(site, a, b, make_epilogue(Formula(), out, range(out.rank)), out.shape[:-2])
