"""CumSum, as a prefix sum along each row."""

from gpurt.graph.dims import bounds, ceil_div
from gpurt.graph.facts import FLOATS, Operation
from gpurt.kernels_cuda.launch.indexer import Indexer
from gpurt.kernels_cuda.launch.launcher import TypeName, kernel, launcher
from gpurt.kernels_cuda.launch.site import Site
from gpurt.plan.steps import Launch

_THREADS = 128
_SHORT_ROW = 32


def _declines(operation: Operation) -> str | None:
    axis = operation.constant(1)
    if axis is None or axis.size != 1 or not -operation.rank() <= axis.item() < operation.rank():
        return "its axis is not a constant within its rank"
    return None


@launcher("CumSum", declines=_declines)
def cumulative_sum(site: Site) -> list[Launch]:
    x, out, (axis,) = site.input(), site.output(channels_last=False), site.axes(1)
    columns = x.shape[axis]
    # Rows that lie side by side are coalesced with a thread for each.
    cooperative = out.strides[axis] == 1 and bounds(columns)[1] > _SHORT_ROW
    if site.attribute("reverse"):
        x, out = (each.sliced(axis, columns - 1, columns, -1) for each in (x, out))
    indexer = Indexer.over(x.shape, x.strides, out.strides, axes=[each for each in range(x.rank) if each != axis])
    source = kernel(
        "reduce/scan.cu",
        "cumulative_sum",
        T=x.dtype,
        Number=TypeName("float" if x.dtype in FLOATS else "double" if x.dtype.kind == "f" else "i64"),
        threads=_THREADS,
        rank=indexer.rank,
        cooperative=cooperative,
        exclusive=bool(site.attribute("exclusive")),
    )
    arguments = (x, out, *indexer.arguments, indexer.count, columns, x.strides[axis], out.strides[axis])
    return [Launch(source, indexer.count if cooperative else ceil_div(indexer.count, _THREADS), _THREADS, arguments)]
