"""OneHot and RotaryEmbedding, as elementwise formulas over views."""

import numpy as np

from gpurt.graph.dims import Dim
from gpurt.graph.facts import INT64, Operation
from gpurt.kernels_cuda.attention.attention import by_head
from gpurt.kernels_cuda.elementwise.elementwise import compute, copy
from gpurt.kernels_cuda.elementwise.formula import COLUMN, Formula
from gpurt.kernels_cuda.launch.launcher import launcher, needs_floats
from gpurt.kernels_cuda.launch.site import Site
from gpurt.kernels_cuda.movement.indexing import gather_rows
from gpurt.plan.steps import Launch
from gpurt.plan.tensors import Tensor


@launcher("OneHot")
def one_hot(site: Site) -> list[Launch]:
    indices, values, out = site.input(0), site.input(2), site.output(channels_last=False)
    axis = site.axis(-1, out.rank)
    depth = out.shape[axis]
    classes = Tensor.new(INT64, (depth,))
    spread = site.reshaped(indices, (*indices.shape[:axis], 1, *indices.shape[axis:]))
    along_axis = site.reshaped(classes, (depth, *[1] * (indices.rank - axis)))
    off, on = (values.sliced(0, index, 1) for index in (0, 1))
    formula = Formula((spread, along_axis, depth, off, on), result="i64(x0) == x1 || i64(x0) == x1 - x2 ? x4 : x3")
    return [compute(Formula(result=COLUMN), classes), compute(formula, out)]


def _in_pairs(heads: Tensor, angles: Dim, *, interleaved: bool) -> Tensor:
    """[batch, length, heads, first or second of a pair, angle]."""
    *outer, step = heads.strides
    inner = (step, 2 * step) if interleaved else (step * angles, step)
    return heads.view((*heads.shape[:3], 2, angles), (*outer, *inner))


def _rotary_declines(operation: Operation) -> str | None:
    if operation.has(3) and operation.dtype(3) != INT64:
        return f"its kernel does not take positions of {operation.dtype(3)}"
    return needs_floats(operation)


@launcher("RotaryEmbedding", declines=_rotary_declines)
def rotary_embedding(site: Site) -> list[Launch]:
    ends = site.input(), site.output(channels_last=False)
    x, out = (by_head(each, site.attribute("num_heads")).transposed((0, 2, 1, 3)) for each in ends)
    angles, launches, tables = site.shape(1)[-1], [], []
    for table in map(site.input, (1, 2)):
        if site.has(3):
            table, launch = gather_rows(site, table, site.input(3))
            launches.append(launch)
        tables.append(table.view((*table.shape[:-1], 1, 1, angles), (*table.strides[:-1], 0, 0, table.strides[-1])))
    source, rotated = (_in_pairs(each, angles, interleaved=bool(site.attribute("interleaved"))) for each in (x, out))
    signs = site.weight(np.array([[-1], [1]], np.float32))
    formula = Formula((source, source.sliced(3, 1, 2, -1), *tables, signs), result="x0 * x2 + x1 * x3 * x4")
    launches.append(compute(formula, rotated))
    if (rest := x.shape[3] - 2 * angles) != 0:
        launches.append(copy(x.sliced(3, 2 * angles, rest), out.sliced(3, 2 * angles, rest)))
    return launches
