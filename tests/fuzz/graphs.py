"""Seeded random graphs with open sizes, and the sizes at which to run them."""

import contextlib

import numpy as np

from tests.fuzz.drawing import OPEN_SIZES, Drawing, Tensor
from tests.fuzz.patterns import PATTERNS, gelu, layer_norm
from tests.fuzz.plain_ops import PLAIN_OPS, add_a_size, binary, number_from_sizes, softmax, unary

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


def _grow(d, x, steps):
    while (result := d.pick(*steps)(d, x)) is None:
        pass
    return result


def random_graph(seed):
    """The model, and several sets of inputs for it."""
    d = Drawing(seed)
    image, tokens = ("a", d.pick(1, 3, 8), "b", "c"), ("a", *[2] * d.chance(), "b", d.pick(4, 8))
    d.tensors.append(d.input(*d.pick(image, tokens, [d.any_size() for _ in range(d.random.randint(1, 3))])))
    for _ in range(d.random.randint(2, 8)):
        x = d.tensors[-1] if d.chance(0.75) else d.pick(*d.tensors)
        d.tensors.append(_grow(d, x, (*PLAIN_OPS, *PATTERNS, *PATTERNS, branch, loop)))
    outputs = [d.tensors[-1].name, *(x.name for x in d.tensors[1:-1] if d.chance(0.25)), *d.exposed]
    feeds = []
    while len(feeds) < 4:
        sizes = {name: d.pick(*_AWKWARD_SIZES) for name in OPEN_SIZES}
        if len(feeds) == 3:
            sizes[d.pick(*OPEN_SIZES)] = 0
        if np.prod(list(sizes.values())) <= _MOST_ELEMENTS:
            feeds.append(d.g.feeds(sizes, seed))
    return d.g.model(list(dict.fromkeys(outputs))), feeds
