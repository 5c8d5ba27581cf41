import numpy as np

from tests.cases.table import case


@case({"n": 2, "t": 5}, {"n": 0, "t": 1})
def one_hot_with_negative_and_stray_indices(g):
    return g.OneHot(g.input("n", "t", dtype=np.int64), 6, [-0.5, 2.0], axis=1)


@case({"n": 2, "t": 5}, {"n": 1, "t": 1})
def rotary_halves_by_position(g):
    positions = g.input("n", "t", dtype=np.int64, fill=lambda random, shape, sizes: random.integers(0, 30, shape))
    return g.RotaryEmbedding(g.input("n", 3, "t", 16), g.normal(30, 8), g.normal(30, 8), positions)


@case({"n": 2, "t": 5})
def rotary_interleaved_on_part_of_each_head(g):
    x, cosines, sines = g.input("n", "t", 20), g.input("n", "t", 3), g.input("n", "t", 3)
    return g.RotaryEmbedding(x, cosines, sines, interleaved=1, num_heads=2, rotary_embedding_dim=6)
