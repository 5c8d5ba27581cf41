"""A random graph while it is being drawn."""

import itertools
import random
from dataclasses import dataclass

import numpy as np

from tests.cases.builder import Builder

OPEN_SIZES = ("a", "b", "c")
FIXED_SIZES = (1, 2, 3, 4, 5, 8, 16)


@dataclass(frozen=True)
class Tensor:
    """A float32 value. Open sizes are strings, and those with one name are equal."""

    name: str
    shape: tuple

    @property
    def rank(self):
        return len(self.shape)


class Drawing:
    def __init__(self, seed):
        self.g, self.random = Builder(), random.Random(seed)
        self.tensors = []
        self.exposed = []  # Further outputs, of any type.
        self.nested = False  # In a subgraph, whose values cannot be the model's outputs.
        self._serials = itertools.count()

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, probability=0.5):
        return self.random.random() < probability

    def new_size(self):
        return f"derived{next(self._serials)}"

    def any_size(self):
        return self.pick(*OPEN_SIZES) if self.chance() else self.pick(*FIXED_SIZES)

    def axis(self, x):
        return self.random.randrange(x.rank)

    def spelled(self, axis, x):
        """The axis as counted from either end."""
        return axis - x.rank * self.chance()

    def input(self, *shape):
        return Tensor(self.g.input(*shape), shape)

    def integers(self, *shape):
        """An input of whole numbers, as floats."""
        return Tensor(self.g.Cast(self.g.input(*shape, dtype=self.pick(np.int64, np.int32, np.uint8)), to=1), shape)

    def maybe_exposed(self, name):
        """Now and then the inside of a pattern is an output too, or has its shape taken."""
        if not self.nested and self.chance(0.08):
            self.exposed.append(name if self.chance(0.7) else self.g.Shape(name))
        return name

    def either_order(self, op_type, a, b):
        return self.maybe_exposed(getattr(self.g, op_type)(*((a, b) if self.chance() else (b, a))))

    def scalar(self, number, rank=0):
        return np.full((1,) * self.random.randint(0, rank), number, np.float32)

    def shape_into(self, shape, allowed):
        """A shape that broadcasts to `shape`, with only those of its sizes that are `allowed`."""
        kept = shape[self.random.randint(0, len(shape)) :] if self.chance() else shape
        return tuple(size if allowed(size) and self.chance(0.7) else 1 for size in kept)

    def constant_into(self, shape):
        sizes = self.shape_into(shape, lambda size: isinstance(size, int))
        return np.asarray(self.g.normal(*sizes), np.float32)

    def input_into(self, shape, **options):
        sizes = self.shape_into(shape, lambda size: isinstance(size, int) or size in OPEN_SIZES)
        return self.g.input(*sizes, **options)

    def size_of(self, x, axis):
        """The size as an int64 vector of one element, in one of the ways that exporters spell it."""
        g, axis = self.g, axis % x.rank
        match self.random.randrange(4):
            case 0:
                return g.Shape(x.name, start=axis, end=axis + 1)
            case 1:
                return g.Unsqueeze(g.Gather(g.Shape(x.name), self.spelled(axis, x)), [0])
            case 2:
                return g.Slice(g.Shape(x.name), [axis], [axis + 1])
        return g.Cast(g.Gather(g.Cast(g.Shape(x.name), to=6), [axis]), to=7)


def with_size(shape, axis, *sizes):
    return (*shape[:axis], *sizes, *shape[axis + 1 :])
