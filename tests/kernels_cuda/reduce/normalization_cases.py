import numpy as np

from tests.cases.images import SIZES, channels_last, image
from tests.cases.table import case


def far_from_zero(random, shape, sizes):
    return 300 + random.standard_normal(shape)


@case({"n": 2, "t": 3}, {"n": 1, "t": 1}, {"n": 0, "t": 2}, launches=1)
def layer_norm_with_epilogue(g):
    x, residual = g.input("n", "t", 120, fill=far_from_zero), g.input("n", "t", 120)
    return g.Relu(g.Add(g.LayerNormalization(x, g.normal(120), g.normal(120)), residual))


@case({"t": 5})
def layer_norm_of_halves_near_300(g):
    scale, bias = (g.normal(768).astype(np.float16) for _ in range(2))
    return g.LayerNormalization(g.input("t", 768, dtype=np.float16, fill=far_from_zero), scale, bias, epsilon=1e-12)


@case({"n": 2, "t": 21}, launches=1)
def layer_norm_of_a_transposed_view(g):
    return g.LayerNormalization(g.Transpose(g.input("n", 50, "t"), perm=[0, 2, 1]), g.normal(50))


@case({"n": 3})
def layer_norm_over_two_axes(g):
    return g.LayerNormalization(g.input("n", 5, 7), g.normal(5, 7), g.normal(5, 7), axis=1)


@case({"t": 3}, launches=1)
def rms_norm(g):
    return g.RMSNormalization(g.input("t", 1100), g.normal(1100), epsilon=0.5)


@case({"n": 2, "w": 9}, {"n": 1, "w": 5000}, {"n": 0, "w": 4})
def instance_norm(g):
    x = g.input("n", 3, "w", fill=lambda random, shape, sizes: 30 + random.standard_normal(shape))
    return g.Relu(g.InstanceNormalization(x, g.normal(3), g.normal(3)))


@case(*SIZES)
def instance_norm_channels_last(g):
    return channels_last(g, g.InstanceNormalization(channels_last(g, image(g)), g.normal(10), g.normal(10)))


@case(*SIZES)
def group_norm_channels_last(g):
    x = channels_last(g, image(g))
    return channels_last(g, g.GroupNormalization(x, g.normal(10), g.normal(10), num_groups=5))


@case({"n": 3}, launches=2)
def unit_length_and_zero_rows(g):
    x = g.input("n", 48, fill=lambda random, shape, sizes: random.standard_normal(shape) * [[1], [0], [5]])
    return g.LpNormalization(x), g.LpNormalization(x, axis=0, p=1)


def root_mean_square(g, x):
    return g.Sqrt(g.Add(g.ReduceMean(g.Pow(x, 2.0), [-1]), 0.1))


@case({"t": 3}, {"t": 0}, launches=3)
def rms_norm_as_exporters_spell_it(g):
    x, y, z = (g.input("t", 24) for _ in range(3))
    normalised = (
        g.Mul(x, g.Reciprocal(root_mean_square(g, x))),
        g.Mul(g.Div(1.0, root_mean_square(g, y)), y),
        g.Div(z, root_mean_square(g, z)),
    )
    return [g.Mul(g.normal(24), each) for each in normalised]
