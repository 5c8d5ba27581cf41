"""Seeded random graphs with open sizes, and the sizes at which to run them."""

import contextlib

import numpy as np

from tests.fuzz.drawing import OPEN_SIZES, Drawing, Tensor
from tests.fuzz.patterns import PATTERNS, gelu, layer_norm
from tests.fuzz.plain_ops import (
    PLAIN_OPS,
    add_a_size,
    binary,
    number_from_sizes,
    outer_product,
    periodic,
    softmax,
    transpose,
    unary,
)
from tests.fuzz.values import draw_values

_AWKWARD_SIZES = (1, 1, 2, 3, 5, 7, 13, 15, 17, 33)
_KEEP_SHAPE = (unary, binary, add_a_size, softmax, gelu, layer_norm)
_MOST_ELEMENTS = 4000  # Of the product of the open sizes, for the emulator's sake.


@contextlib.contextmanager
def _nested(d):
    before, d.nested = d.nested, True
    yield
    d.nested = before


def branch(d, x):
    def body():
        with _nested(d):
            return _grow(d, x, _KEEP_SHAPE).name

    conditions = (lambda: np.array(d.chance()), lambda: d.g.input(dtype=bool))
    condition = d.pick(*conditions, lambda: d.g.Less(number_from_sizes(d, x), [3]))()
    return Tensor(d.g.If(condition, then_branch=d.g.subgraph(body), else_branch=d.g.subgraph(body)), x.shape)


def loop(d, x):
    """The carried value keeps its shape, or grows at each turn."""
    grows = d.chance(0.3)

    def body(_turn, proceed, carried):
        with _nested(d):
            result = d.g.Tanh(_grow(d, Tensor(carried, x.shape), (unary, softmax, gelu) if grows else _KEEP_SHAPE).name)
        return proceed, d.g.Concat(result, x.name, axis=0) if grows else d.g.Add(result, x.name)

    turns = d.g.Squeeze(d.g.Mod(d.size_of(x, d.axis(x)), [3]), [0])
    graph = d.g.subgraph(body, (np.int64, ()), (bool, ()), (np.float32, [None] * x.rank))
    return Tensor(
        d.g.Loop(turns, np.array(True), x.name, body=graph), (d.new_size(), *x.shape[1:]) if grows else x.shape
    )


def from_integers(d, x):
    """A few elementwise steps from an input of integers, as a further output."""
    y = d.integers(*(d.any_size() for _ in range(d.pick(1, 2))))
    for _ in range(d.pick(1, 2, 3)):
        d.tensors.append(y := _grow(d, y, (unary, binary, periodic, outer_product, transpose)))
    d.exposed.append(y.name)
    d.tensors.append(x)
    return unary(d, x)


def _grow(d, x, steps):
    while (result := d.pick(*steps)(d, x)) is None:
        pass
    return result


def _hostile(d, feeds):
    random, mood = np.random.default_rng(d.random.getrandbits(32)), d.pick("large", "offset", "special")
    return {name: draw_values(random, x.shape, x.dtype, mood) if d.chance(0.7) else x for name, x in feeds.items()}


def random_graph(seed):
    """The model, several sets of inputs for it, and the names of the tensors between its steps."""
    d = Drawing(seed)
    image, tokens = ("a", d.pick(1, 3, 8), "b", "c"), ("a", *[2] * d.chance(), "b", d.pick(4, 8))
    shape = d.pick(image, tokens, tuple(d.any_size() for _ in range(d.random.randint(1, 3))))
    d.tensors.append(d.input(*shape) if d.chance(0.85) else d.integers(*shape))
    for _ in range(d.random.randint(1, 8)):
        x = d.tensors[-1] if d.chance(0.75) else d.pick(*d.tensors)
        d.tensors.append(_grow(d, x, (*PLAIN_OPS, *PATTERNS, *PATTERNS, branch, loop, from_integers)))
    outputs = [d.tensors[-1].name, *(x.name for x in d.tensors[1:-1] if d.chance(0.25)), *d.exposed]
    feeds = []
    while len(feeds) < 6:
        sizes = {name: d.pick(*_AWKWARD_SIZES) for name in OPEN_SIZES}
        if len(feeds) == 3:
            sizes[d.pick(*OPEN_SIZES)] = 0
        if np.prod(list(sizes.values())) <= _MOST_ELEMENTS:
            tame = d.g.feeds(sizes, seed)
            feeds.append(tame if len(feeds) in (0, 3) else _hostile(d, tame))
    return d.g.model(list(dict.fromkeys(outputs))), feeds, [x.name for x in d.tensors]
