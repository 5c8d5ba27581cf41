"""Masks made from ranges, as transformers exports them."""

import numpy as np

from tests.cases.table import case


def _counting(g, x, axis, added, start=0):
    return g.Unsqueeze(g.Range(start, g.Gather(g.Shape(x), axis), 1), added)


def _picked(g, mask, *indices):
    shape = g.Shape(g.Max(*indices))
    return g.GatherND(mask, g.Concat(*(g.Unsqueeze(g.Expand(each, shape), [-1]) for each in indices), axis=-1))


@case({"n": 2, "t": 5, "m": 2, "s": 5}, {"n": 1, "t": 1, "m": 3, "s": 4}, {"n": 2, "t": 0, "m": 2, "s": 7}, launches=2)
def padding_mask_picked_by_ranges(g):
    x, mask = g.input("n", "t"), g.input("m", "s", dtype=np.bool_)
    always = g.And(np.array(True), g.GreaterOrEqual(_counting(g, x, 1, [0, 1, 3]), 0))
    picked = _picked(g, mask, _counting(g, x, 0, [1, 2, 3]), _counting(g, x, 1, [0, 1, 2]))
    return g.Where(g.And(always, picked), 0.0, -9.0)


@case({"n": 3, "t": 4})
def ranges_that_pick_no_corner(g):
    x, data = g.input("n", "t"), g.input(6, 6)
    rows, columns = _counting(g, x, 0, [1]), _counting(g, x, 1, [0])
    late = _counting(g, x, 1, [0], start=-1)
    picks = (columns, rows), (rows, late), (rows, rows)
    return *(_picked(g, data, *each) for each in picks), g.And(g.GreaterOrEqual(late, 0), g.Less(rows, 2))


@case({"n": 2, "t": 5}, {"n": 1, "t": 19}, precisions=("fp32", "fp16"), launches=2)
def padding_mask_repeated_for_every_query(g):
    """The query is scaled as Paddle's exporter does it."""
    q, k, v = (g.input("n", 1, "t", 16) for _ in range(3))
    kept = g.Cast(
        g.input("n", "t", dtype=np.int64, fill=lambda _, shape, __: np.arange(np.prod(shape)).reshape(shape) % 3), to=9
    )
    repeated = g.Expand(g.Unsqueeze(kept, [1, 2]), g.Concat(g.Shape(q, end=3), [1], axis=0))
    scores = g.MatMul(g.Add(g.Mul(q, [0.25]), 0.0), g.Transpose(k, perm=[0, 1, 3, 2]))
    return g.MatMul(g.Softmax(g.Add(scores, g.Where(repeated, np.zeros((1, 1, 1), np.float32), -1000.0))), v)


@case({"n": 3, "t": 5}, {"n": 1, "t": 9}, launches=1)
def token_types_picked_by_constant_positions(g):
    x = g.input("n", "t", 4)
    positions = g.Slice(np.arange(8, -1, -1)[None], [0], g.Shape(x, start=1, end=2), [1])
    return g.Add(x, g.Gather(g.normal(3, 4), g.GatherElements(np.arange(12)[None] % 3, positions, axis=1)))
