"""Seeded random expressions, written once and run by NumPy and by a trace alike."""

import operator
import random

import numpy as np

DTYPES = [np.float32, np.float32, np.float64, np.int64, np.int32, np.int8, np.uint8, np.bool_]
BINARY = [
    *(operator.add, operator.sub, operator.mul, operator.truediv, operator.floordiv, operator.mod, operator.and_),
    *(operator.or_, operator.xor, operator.lt, operator.ge, operator.eq, operator.ne),
    *(np.maximum, np.minimum, np.logical_or, np.fmod, lambda a, b: np.where(a > b, a, b)),
]
UNARY = [
    *(
        operator.neg,
        abs,
        operator.invert,
        np.sign,
        np.floor,
        np.trunc,
        np.isnan,
        np.isfinite,
        np.square,
        np.logical_not,
    ),
    *(lambda x: x**2, lambda x: x.astype(np.float32), lambda x: np.clip(x, 0, 3), lambda x: x.T, np.ravel, np.flip),
    *(
        np.nan_to_num,
        np.zeros_like,
        lambda x: x[None],
        lambda x: x * x.shape[-1],
        lambda x: x.reshape(x.shape[0], 1, x[:1].size),
    ),
    *(
        lambda x: np.concatenate([x, x[::-1] > 0]),
        lambda x: np.stack([x, x + 1], -1),
        lambda x: np.repeat(x, 2, -1),
        np.diff,
    ),
    *(
        lambda x: np.tile(x, 2),
        lambda x: np.pad(x, (1, 2)),
        lambda x: x[x > 0],
        lambda x: x.cumsum(0),
        lambda x: x @ x.T,
    ),
]
# Their results are rounded, so they come last: what followed could turn a rounding error into another integer.
ROUNDED = [np.tanh, np.exp, np.sqrt, np.log1p, np.expm1, np.mean, np.var, lambda x: x.std(0), lambda x: x.mean(-1)]
REDUCTIONS = [np.sum, np.max, np.min, np.any, np.all, np.argmax, np.argmin, np.prod]


def _index(choices):
    def part():
        bound = [None, None, *range(-6, 7)]
        cut = slice(choices.choice(bound), choices.choice(bound), choices.choice([None, 2, -1, -2, -3]))
        return choices.choice([cut, cut, cut, None, 0, -1, [0, -1], np.array([[0], [-1]])])

    parts = [part() for _ in range(choices.randint(1, 3))]
    parts.insert(choices.randint(0, len(parts)), ...)
    return tuple(parts)


def _expression(choices, depth):
    if depth == 0:
        position = choices.randrange(3)
        return lambda *inputs: inputs[position]
    first, kind = _expression(choices, depth - 1), choices.random()
    if kind < 0.45:
        function, second = choices.choice(BINARY), _expression(choices, choices.randrange(depth))
        if choices.random() < 0.3:
            number = choices.choice([2, 0, 3, 0.5, -2.0, True, np.float32(4), np.int8(-3)])
            second = lambda *_: number  # noqa: E731
        left, right = choices.sample([first, second], 2)
        return lambda *inputs: function(left(*inputs), right(*inputs))
    if kind < 0.65:
        function = choices.choice(UNARY)
    elif kind < 0.85:
        function = operator.itemgetter(_index(choices))
    else:
        reduce, axis, keeps = choices.choice(REDUCTIONS), choices.choice([None, 0, -1]), choices.random() < 0.5
        function = lambda x: reduce(x, axis=axis, keepdims=keeps)  # noqa: E731
    return lambda *inputs: function(first(*inputs))


def draw(seed):
    """A function of three arrays, and several sets of them: one type and rank each, at sizes that broadcast."""
    choices, values = random.Random(seed), np.random.default_rng(seed)
    inner = _expression(choices, choices.randint(1, 3))
    last = choices.choice(ROUNDED) if choices.random() < 0.2 else lambda x: x
    forms = [(choices.choice(DTYPES), choices.randint(1, 3)) for _ in range(3)]
    inputs = []
    for _ in range(4):
        sizes = [choices.choice([0, 1, 2, 3, 3, 5, 9]) for _ in range(3)]
        arrays = []
        for dtype, rank in forms:
            shape = [1 if choices.random() < 0.2 else size for size in sizes[-rank:]]
            array = values.integers(-4, 5, shape).astype(dtype)
            if array.dtype.kind == "f":
                array = np.where(values.random(shape) < 0.05, values.choice([np.nan, np.inf]), array / 2).astype(dtype)
            arrays.append(array)
        inputs.append(arrays)
    return lambda a, b, c: last(inner(a, b, c)), inputs
