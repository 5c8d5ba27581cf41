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
