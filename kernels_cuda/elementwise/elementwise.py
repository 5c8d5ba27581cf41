"""One kernel for any formula over strided tensors. A copy is the simplest formula."""

from gpurt.graph.dims import ceil_div
from gpurt.kernels_cuda.elementwise.epilogue import make_writer, storage_order
from gpurt.kernels_cuda.elementwise.formula import Formula
from gpurt.kernels_cuda.launch.launcher import TypeName, kernel
from gpurt.plan.steps import Launch
from gpurt.plan.tensors import Tensor

THREADS = 256


def compute(formula: Formula, out: Tensor) -> Launch:
    narrowest = min(t.dtype.itemsize for t in (out, *formula.operands) if isinstance(t, Tensor))
    lanes = 8 if narrowest <= 2 else 4
    writer = make_writer(formula, out, storage_order(out), lanes, long_rows=True)
    source = kernel(
        "elementwise/elementwise.cu",
        "elementwise",
        writer.source,
        Writer=TypeName("GeneratedWriter"),
        threads=THREADS,
        one_row=writer.rows == 1,
    )
    blocks = ceil_div(writer.rows * ceil_div(writer.stored_columns, lanes), THREADS)
    return Launch(source, blocks, THREADS, (*writer.arguments, writer.rows))


def copy(source: Tensor, out: Tensor) -> Launch:
    """Broadcasts `source` into `out`, converting its type and zeroing the padding."""
    return compute(Formula((source,), result="x0"), out)
