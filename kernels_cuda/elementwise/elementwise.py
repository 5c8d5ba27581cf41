"""One kernel for any formula over strided tensors. A copy is the simplest formula."""

from gpurt.graph.dims import ceil_div
from gpurt.kernels_cuda.elementwise.epilogue import make_epilogue, storage_order
from gpurt.kernels_cuda.elementwise.formula import Formula, Lookup
from gpurt.plan.steps import Launch
from gpurt.plan.tensors import Tensor

THREADS = 256


def compute(formula: Formula, out: Tensor) -> Launch:
    operands = (each.table if isinstance(each, Lookup) else each for each in formula.operands)
    narrowest = min(t.dtype.itemsize for t in (out, *operands) if isinstance(t, Tensor))
    vec_size = 8 if narrowest <= 2 else 4
    epilogue = make_epilogue(formula, out, storage_order(out), vec_size, long_rows=True)
    source = epilogue.kernel("elementwise/elementwise.cu", "elementwise", threads=THREADS, one_row=epilogue.rows == 1)
    blocks = ceil_div(epilogue.rows * ceil_div(epilogue.stored_columns, vec_size), THREADS)
    return Launch(source, blocks, THREADS, (*epilogue.arguments, epilogue.rows))


def copy(source: Tensor, out: Tensor) -> Launch:
    """Broadcasts `source` into `out`, converting its type and zeroing the padding."""
    return compute(Formula((source,), result="x0"), out)
