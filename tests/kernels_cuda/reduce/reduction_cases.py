import numpy as np

from tests.cases.images import SIZES, channels_last, image
from tests.cases.table import case


def near_one(random, shape, sizes):
    return 1 + 0.1 * random.standard_normal(shape)


# The large images are shared among blocks, and the second shows that the first left its counters at zero.
@case(*SIZES, {"n": 1, "h": 40, "w": 50}, {"n": 2, "h": 30, "w": 45}, {"n": 0, "h": 2, "w": 2})
def global_average_channels_last(g):
    x = channels_last(g, image(g))
    return channels_last(g, g.Add(g.GlobalAveragePool(x), x))


@case(*SIZES, {"n": 1, "h": 40, "w": 50})
def global_maximum_of_halves(g):
    return g.GlobalMaxPool(channels_last(g, image(g, dtype=np.float16)))


@case(*SIZES, {"n": 1, "h": 90, "w": 101}, launches=1)
def global_average_plain(g):
    return g.GlobalAveragePool(g.input("n", 2, "h", "w", fill=near_one))


@case(*SIZES)
def over_channels_last(g):
    return g.ReduceMax(channels_last(g, image(g)), [1])


@case({"n": 2, "t": 7}, {"n": 1, "t": 0}, {"n": 0, "t": 3}, launches=1)
def sum_over_tokens(g):
    return g.ReduceSum(g.input("n", "t", 24), [1], keepdims=0)


@case({"n": 3}, launches=1)
def mean_over_separate_axes(g):
    return g.ReduceMean(g.input(3, "n", 5, 8), [0, -1])


@case({"n": 5})
def every_kind(g):
    x = g.input("n", 12, fill=near_one)
    kinds = ("Min", "Prod", "L1", "L2", "SumSquare", "LogSum")
    return [getattr(g, f"Reduce{kind}")(x, [1]) for kind in kinds]


@case({"n": 5})
def log_sum_exp_of_large_numbers(g):
    return g.ReduceLogSumExp(g.Mul(g.input("n", 12), 100.0), [1])


@case({})
def integers_stay_exact(g):
    x = g.input(9, 3, dtype=np.int64, fill=lambda random, shape, sizes: -(2**40) + random.integers(0, 99, shape))
    return g.ReduceSum(x, keepdims=0), g.ReduceMax(x, [0])


@case({"n": 3}, launches=2)
def positions_of_ties(g):
    x = g.input("n", 6625, fill=lambda random, shape, sizes: random.integers(0, 50, shape))
    return g.ArgMax(x, axis=1, keepdims=0), g.ArgMin(x, axis=0, select_last_index=1)
