import numpy as np

from tests.cases.table import case


@case({"n": 2}, {"n": 0}, launches=1)
def best_boxes(g):
    return g.TopK(g.input("n", 2100), [300], outputs=2)


@case({"n": 3}, launches=1)
def first_of_equal_values_wins(g):
    x = g.input(300, "n", dtype=np.int32)
    return g.TopK(x, [37], axis=0, largest=0, outputs=2)


@case({"t": 1}, {"t": 20}, {"t": 90}, launches=1)
def k_limited_by_the_size(g):
    x = g.input("t")
    return g.TopK(x, g.Min(g.Shape(x), [20]), outputs=2)[1]


@case({"t": 90, "k": 3}, {"t": 90, "k": 0}, {"t": 4200, "k": 4100}, {"t": 16500, "k": 16500})
def k_given_with_the_call(g):
    k = g.input(1, dtype=np.int64, fill=lambda _, __, sizes: [sizes["k"]])
    return g.TopK(g.input(2, "t", fill=lambda random, shape, _: random.integers(-999, 999, shape)), k, outputs=2)
