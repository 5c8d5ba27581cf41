"""One kernel for any formula over strided tensors. A copy is the simplest formula."""

from gpurt.graph.dims import Dim, ceil_div
from gpurt.kernels_cuda.elementwise.epilogue import make_epilogue, storage_order
from gpurt.kernels_cuda.elementwise.formula import Formula, Lookup
from gpurt.plan.steps import Launch
from gpurt.plan.tensors import Tensor

THREADS = 256
_TILE_ROWS, _TILE_VECTORS = 32, 8  # A block's share of a transposition.


def compute(formula: Formula, out: Tensor) -> Launch:
    operands = (each.table if isinstance(each, Lookup) else each for each in formula.operands)
    narrowest = min(t.dtype.itemsize for t in (out, *operands) if isinstance(t, Tensor))
    vec_size = 8 if narrowest <= 2 else 4
    epilogue = make_epilogue(formula, out, storage_order(out), vec_size, long_rows=True)
    rows, vectors = epilogue.rows, ceil_div(epilogue.stored_columns, vec_size)
    tiled = _may_reach(epilogue.transposed_rows, _TILE_ROWS // 2) and _may_reach(vectors, _TILE_VECTORS)
    source = epilogue.kernel(
        "elementwise/elementwise.cu", "elementwise", threads=THREADS, one_row=rows == 1, tiled=tiled
    )
    tiles = ceil_div(rows, _TILE_ROWS) * ceil_div(vectors, _TILE_VECTORS)
    return Launch(source, tiles if tiled else ceil_div(rows * vectors, THREADS), THREADS, (*epilogue.arguments, rows))


def _may_reach(size: Dim, least: int) -> bool:
    return not isinstance(size, int) or size >= least


def copy(source: Tensor, out: Tensor) -> Launch:
    """Broadcasts `source` into `out`, converting its type and zeroing the padding."""
    return compute(Formula((source,), result="x0"), out)
