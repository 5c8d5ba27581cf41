import numpy as np
from onnx import TensorProto

from tests.cases.table import case

SIZES = ({"n": 3, "w": 37}, {"n": 1, "w": 1}, {"n": 0, "w": 5}, {"n": 2, "w": 64})


def _weighted_sum(g, terms):
    """One kernel checks many ops. Different weights keep two faults from cancelling."""
    return g.Sum(*(g.Mul(term, 1 + index / 8) for index, term in enumerate(terms)))


@case(*SIZES, launches=1)
def activations(g):
    x = g.input("n", "w")
    plain = [getattr(g, name)(x) for name in ("Relu", "Sigmoid", "Tanh", "Erf", "HardSwish", "Mish", "Softplus")]
    return _weighted_sum(g, [*plain, g.Gelu(x), g.Gelu(x, approximate="tanh"), g.Softsign(x), g.Selu(x)])


@case(*SIZES, launches=1)
def activations_with_parameters(g):
    x = g.input("n", "w")
    terms = [
        g.LeakyRelu(x, alpha=0.3),
        g.HardSigmoid(x, alpha=0.4, beta=0.1),
        g.Elu(x, alpha=0.7),
        g.Celu(x, alpha=2.0),
    ]
    terms += [g.ThresholdedRelu(x, alpha=0.5), g.Clip(x, -0.5, 0.25), g.Clip(x, None, 0.1), g.PRelu(x, [0.2])]
    return _weighted_sum(g, terms)


@case(*SIZES)
def functions(g):
    x = g.input("n", "w", fill=lambda random, shape, _: random.uniform(0.1, 0.9, shape))
    names = "Exp Log Sqrt Sin Cos Tan Sinh Cosh Asin Acos Atan Reciprocal Neg".split()  # noqa: SIM905
    powers = [g.Pow(x, exponent) for exponent in (2.0, 3.0, 0.5, -1.0, 1.7, 0.0)]
    return _weighted_sum(g, [getattr(g, name)(x) for name in names]), _weighted_sum(g, powers)


@case(*SIZES)
def rounding(g):
    x = g.input("n", "w", fill=lambda random, shape, _: random.integers(-12, 12, shape) / 4)
    whole = g.Cast(g.Cast(x, to=TensorProto.INT32), to=TensorProto.FLOAT)
    terms = [g.Floor(x), g.Ceil(x), g.Round(x), g.Sign(x), g.Abs(x), g.Mod(x, 0.75, fmod=1), whole]
    return _weighted_sum(g, terms)


@case(*SIZES)
def integers(g):
    a = g.input("n", "w", dtype=np.int64)
    b = g.input("w", dtype=np.int64, fill=lambda random, shape, _: random.choice([-4, -1, 1, 3], shape))
    terms = [g.Div(a, b), g.Mod(a, b), g.Mod(a, b, fmod=1), g.Max(a, b, 2), g.Min(a, b), g.BitwiseXor(a, b), g.Abs(a)]
    total = g.Mul(a, 2**40)
    for term in terms:
        total = g.Add(g.Mul(total, 3), term)
    return total


@case(*SIZES)
def logic(g):
    x, y, flag = g.input("n", "w"), g.input("n", 1), g.input("w", dtype=bool)
    chosen = g.Or(g.And(g.Less(x, y), flag), g.Xor(g.GreaterOrEqual(x, 0.5), g.Not(flag)))
    return g.Where(chosen, x, y), chosen


@case({"n": 4, "w": 9})
def special_values(g):
    x = g.input("n", "w", fill=lambda random, shape, _: random.choice([np.nan, np.inf, -np.inf, 1.0, -2.0], shape))
    return g.Or(g.IsNaN(x), g.IsInf(x, detect_negative=0)), g.Add(g.Relu(x), g.Sigmoid(x))


@case({"a": 2, "b": 1, "c": 5, "d": 1}, {"a": 1, "b": 3, "c": 1, "d": 9}, {"a": 2, "b": 2, "c": 8, "d": 8})
def broadcast_decided_at_each_call(g):
    return g.Sub(g.input("a", 3, "c"), g.input("b", 1, "d"))


@case(*SIZES, launches=1)
def sixteen_bit_inputs(g):
    x, y = g.input("n", "w", dtype=np.float16), g.input("w", dtype=np.float16)
    return g.Div(g.Mul(x, y), np.float16(3))


@case(*SIZES, launches=1)
def bytes_to_floats(g):
    image = g.Cast(g.input("n", "w", 3, dtype=np.uint8), to=TensorProto.FLOAT)
    return g.Div(g.Sub(image, [1.0, 2.0, 3.0]), [2.0, 3.0, 4.0])


@case(*SIZES, launches=1)
def scaled_by_a_size(g):
    x = g.input("n", "w")
    return g.Div(x, g.Sqrt(g.Cast(g.Gather(g.Shape(x), 1), to=TensorProto.FLOAT)))


@case(*SIZES, launches=1)
def batch_norm(g):
    return g.BatchNormalization(g.input("n", 5, "w"), g.normal(5), g.normal(5), g.normal(5), abs(g.normal(5)))


@case(*SIZES)
def gelu_spelled_out_and_near_misses(g):
    x = g.input("n", "w")

    def curve(divisor=2**0.5, shift=1.0):
        return g.Add(g.Erf(g.Div(x, divisor)), shift)

    spellings = [g.Mul(g.Mul(x, 0.5), g.Add(1.0, g.Erf(g.Mul(0.5**0.5, x)))), g.Mul(x, g.Mul(0.5, curve()))]
    return _weighted_sum(g, [*spellings, g.Mul(g.Mul(x, curve(1.4)), 0.5), g.Mul(g.Mul(x, curve(shift=2.0)), 0.5)])
