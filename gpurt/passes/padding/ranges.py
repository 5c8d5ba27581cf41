"""The least and the most that a size can be, in sizes that the host knows."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from gpurt.graph import dims
from gpurt.graph.dims import Atom, Dim, Expression, Symbol

Limit: TypeAlias = Dim | None  # None is no limit.
Range: TypeAlias = tuple[Limit, Limit]


def range_of(dim: Dim, counts: Mapping[Symbol, Range]) -> Range:
    if not isinstance(dim, Expression) or counts.keys().isdisjoint(dims.symbols_in([dim])):
        return dim, dim
    lows, highs = zip(*(_of_term(atoms, factor, counts) for atoms, factor in dim.terms.items()), strict=True)
    return _of_all(sum, lows), _of_all(sum, highs)


def _of_all(function: Callable[[list[Dim]], Dim], limits: Sequence[Limit]) -> Limit:
    known = [limit for limit in limits if limit is not None]
    return function(known) if len(known) == len(limits) else None


def _of_any(function: Callable[[Dim, Dim], Dim], limits: Sequence[Limit]) -> Limit:
    known = [limit for limit in limits if limit is not None]
    return functools.reduce(function, known) if known else None


def _least(numbers: list[Dim]) -> Dim:
    return functools.reduce(dims.minimum, numbers)


def _most(numbers: list[Dim]) -> Dim:
    return functools.reduce(dims.maximum, numbers)


def _of_term(atoms: tuple[Atom, ...], factor: int, counts: Mapping[Symbol, Range]) -> Range:
    if len(atoms) > 1 and any(atom.bounds[0] < 0 for atom in atoms):
        return None, None
    ranges = [_of_atom(atom, counts) for atom in atoms]
    low = _of_all(dims.product, [factor, *(_not_negative(low) if len(atoms) > 1 else low for low, _ in ranges)])
    high = _of_all(dims.product, [factor, *(high for _, high in ranges)])
    return (low, high) if factor > 0 else (high, low)


def _not_negative(limit: Limit) -> Dim:
    return 0 if limit is None else dims.maximum(limit, 0)


def _of_atom(atom: Atom, counts: Mapping[Symbol, Range]) -> Range:
    if counts.keys().isdisjoint(atom.symbols):
        return atom.dim, atom.dim
    if isinstance(atom, Symbol):
        return counts[atom]
    lows, highs = zip(*(range_of(argument, counts) for argument in atom.arguments), strict=True)
    match atom.kind:
        case "min":
            return _of_all(_least, lows), _of_any(dims.minimum, highs)
        case "max":
            return _of_any(dims.maximum, lows), _of_all(_most, highs)
        case "select":
            return _of_all(_least, lows[1:]), _of_all(_most, highs[1:])
        case "broadcast":
            return 0, _of_all(_most, highs)
        case "floor_div" if lows[1] is not None and lows[1] == highs[1] and dims.bounds(lows[1])[0] >= 0:
            low, high = (None if limit is None else limit // lows[1] for limit in (lows[0], highs[0]))
            return low, high
        case "floor_div" if atom.bounds[0] >= 0:
            return 0, highs[0]
    low, high = (None if math.isinf(limit) else int(limit) for limit in atom.bounds)
    return low, high
