"""From the ranges of a model's inputs to those of every size inside it."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import onnx_ir as ir

from gpurt.graph.dims import Atom, Dim, Expression, Symbol, atoms_in, evaluate, scaled, symbols_in
from gpurt.graph.facts import facts
from gpurt.graph.shapes.arithmetic import compile_dims
from gpurt.support.specs import Profile

Interval: TypeAlias = tuple[int, int]

_MOST_TRIED = 1 << 14  # Values of one symbol that are gone through one by one.
_MOST_CORNERED = 8  # Factors of a polynomial whose every combination of extremes is tried.


@dataclass(frozen=True)
class Range:
    """A shape's sizes, or the elements of an input that carries a shape. Those may be negative."""

    min: tuple[int, ...]
    opt: tuple[int, ...]
    max: tuple[int, ...]

    def holds(self, numbers: Sequence[int]) -> bool:
        return all(low <= number <= high for low, number, high in zip(self.min, numbers, self.max, strict=True))


def open_axes(graph: ir.Graph) -> list[tuple[ir.Value, int, Symbol]]:
    """The axes of the inputs that a call gives a size. Inputs that share a size share its symbol."""
    return [
        (value, axis, size.atom)
        for value in graph.inputs
        for axis, size in enumerate(facts(value).shape or ())
        if isinstance(size, Expression) and isinstance(size.atom, Symbol)
    ]


class Box:
    """One optimisation profile, as a range for each symbol."""

    def __init__(self, limits: Mapping[Symbol, tuple[int, int, int]]) -> None:
        self.limits = limits
        self.opt = {symbol: opt for symbol, (_, opt, _) in limits.items()}
        self.max = {symbol: high for symbol, (_, _, high) in limits.items()}
        self._known: dict[Dim, Interval] = {}

    @classmethod
    def of(cls, graph: ir.Graph, profile: Mapping[str, Profile]) -> "Box":
        given = ((symbol, axis, profile.get(value.name or "")) for value, axis, symbol in open_axes(graph))
        return cls({symbol: (each.min[axis], each.opt[axis], each.max[axis]) for symbol, axis, each in given if each})

    def holds(self, sizes: Mapping[Symbol, int]) -> bool:
        return all(low <= sizes[symbol] <= high for symbol, (low, _, high) in self.limits.items())

    def narrowed(self, conditions: Iterable[Dim]) -> "Box":
        """Moves min, opt and max to the nearest sizes that meet the conditions, as TensorRT tests those three.

        A size that is cut off fails a condition whatever the other sizes are.
        """
        own: dict[frozenset[Symbol], list[Dim]] = {}
        for condition in conditions:
            own.setdefault(symbols_in([condition]), []).append(condition)
        limits = {}
        for symbol, (low, opt, high) in self.limits.items():
            compute = compile_dims([symbol], own.get(frozenset([symbol]), []))
            upwards, downwards = range(low, high + 1), range(high, low - 1, -1)
            nearby = (opt + sign * step for step in range(high - low + 1) for sign in (1, -1))
            found = [
                next(
                    (size for size in itertools.islice(sizes, _MOST_TRIED) if size in upwards and all(compute(size))),
                    start,
                )
                for start, sizes in ((low, upwards), (opt, nearby), (high, downwards))
            ]
            limits[symbol] = (found[0], min(max(found[:2]), found[2]), found[2])
        return Box(limits)

    def range_of(self, dims: Sequence[Dim], *, is_shape: bool) -> Range:
        """Each entry has its own extremes, so one that shrinks as the input grows still has min <= opt <= max."""
        columns = []
        for dim in dims:
            low, high = self.interval(dim)
            column = (low, evaluate(dim, self.opt), high)
            # No engine gets an empty tensor.
            columns.append([max(number, 1) for number in column] if is_shape else column)
        return Range(*(tuple(int(column[index]) for column in columns) for index in range(3)))

    def interval(self, dim: Dim) -> Interval:
        """Limits that hold all over the box. For a size that follows one symbol of a modest range, they are exact."""
        if not isinstance(dim, Expression):
            return dim, dim
        if dim not in self._known:
            symbol, *others = symbols_in([dim])
            low, _, high = self.limits[symbol]
            if not others and high - low < _MOST_TRIED:
                compute = compile_dims([symbol], [dim])
                self._known[dim] = _span(compute(size)[0] for size in range(low, high + 1))
            else:
                self._known[dim] = self._of_polynomial(dim) if dim.atom is None else self._of_atom(dim.atom)
        return self._known[dim]

    def _of_polynomial(self, dim: Expression) -> Interval:
        ends = {atom: self.interval(atom.dim) for atom in atoms_in(dim)}
        if len(ends) <= _MOST_CORNERED and all(len(set(factors)) == len(factors) for factors in dim.terms):
            # Linear in each factor, so its extremes are at corners. Term by term, (h - 2) * (w - 2) would be loose.
            corners = (dict(zip(ends, corner, strict=True)) for corner in itertools.product(*ends.values()))
            return _span(sum(c * math.prod(at[atom] for atom in f) for f, c in dim.terms.items()) for at in corners)
        terms = [
            _span(coefficient * math.prod(corner) for corner in itertools.product(*(ends[atom] for atom in factors)))
            for factors, coefficient in dim.terms.items()
        ]
        return sum(low for low, _ in terms), sum(high for _, high in terms)

    def _of_atom(self, atom: Atom) -> Interval:
        if isinstance(atom, Symbol):
            return self.limits[atom][::2]
        parts = [self.interval(argument) for argument in atom.arguments]
        lows, highs = zip(*parts, strict=True)
        match atom.kind:
            case "floor_div":
                divisors = [each for each in (*parts[1], -1, 0, 1) if lows[1] <= each <= highs[1]]
                return _span(a // b if b else 0 for a in parts[0] for b in divisors)
            case "scaled":
                return _span(evaluate(scaled(size, lows[1] / lows[2]), {}) for size in parts[0])
            case "min":
                return min(lows), min(highs)
            case "max":
                return max(lows), max(highs)
            case "less":
                return int(highs[0] < lows[1]), int(lows[0] < highs[1])
            case "equal":
                return int(min(lows) == max(highs)), int(max(lows) <= min(highs))
            case "select":
                if_true, if_false = parts[1] * (parts[0] != (0, 0)), parts[2] * (lows[0] <= 0 <= highs[0])
                return _span((*if_true, *if_false))
        return min(lows), max(highs)  # Broadcasting gives one of its arguments.


def _span(numbers: Iterable[int]) -> Interval:
    listed = list(numbers)
    return min(listed), max(listed)
