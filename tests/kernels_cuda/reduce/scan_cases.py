import numpy as np

from tests.cases.table import case


@case({"n": 2, "t": 7}, {"n": 1, "t": 1300}, {"n": 2, "t": 0}, launches=1)
def positions_from_a_mask(g):
    return g.CumSum(g.input("n", "t", dtype=np.int64), 1)


@case({"n": 2, "t": 600}, launches=1)
def exclusive_and_reversed(g):
    return g.CumSum(g.input("n", "t"), -1, exclusive=1, reverse=1)


@case({"h": 6, "w": 70}, launches=1)
def down_columns(g):
    return g.CumSum(g.input(2, "h", "w"), 1)
