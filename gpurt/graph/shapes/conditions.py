"""Conditions on sizes, split into the comparisons that a size decides and the logic that combines those."""

import math
from collections.abc import Container, Sequence
from typing import NamedTuple

import numpy as np

from gpurt.graph.dims import Atom, Dim, Expression, atoms_in, bounds, equal
from gpurt.graph.shapes.arithmetic import compile_dims

_COMPARISONS = ("less", "equal")
_CHOICES = ("min", "max", "select")
_LARGEST_LIMIT = 1 << 62


class Conditions:
    """A condition holds where it is not 0. That follows from which of `dims` exceed their `limits`.

    Many sizes agree in that. Each of `dims` is a comparison, or one of the dims that are `at_hand` anyway.
    """

    def __init__(self, conditions: Sequence[Dim], at_hand: Container[Dim]) -> None:
        leaves = _Leaves(at_hand)
        for condition in conditions:
            leaves.add_condition(condition)
        self.dims = [test.dim for test in leaves.tests.values()]
        self.limits = np.array([test.limit for test in leaves.tests.values()], np.int64)
        self._is_negated = np.array([test.is_negated for test in leaves.tests.values()], bool)
        self._combine = compile_dims(list(leaves.tests), conditions)

    def decide(self, exceeds: bytes) -> np.ndarray:
        """From a bool for each of `dims` to one for each condition."""
        leaves = np.frombuffer(exceeds, bool) ^ self._is_negated
        return np.frombuffer(bytes(map(bool, self._combine(*leaves.tobytes()))), bool)


class _Test(NamedTuple):
    dim: Dim
    limit: int
    is_negated: bool


class _Leaves:
    """The comparisons in conditions, and the parts that only matter for being 0 or not."""

    def __init__(self, at_hand: Container[Dim]) -> None:
        self.tests: dict[Atom | Expression, _Test] = {}
        self._at_hand = at_hand
        self._is_logical: dict[Atom, bool] = {}
        self._opened: set[Atom] = set()

    def add_condition(self, condition: Dim) -> None:
        if isinstance(condition, Expression) and not self._are_logical([condition]):
            test = self._test_at_hand(condition, 0, is_negated=False) if bounds(condition)[0] >= 0 else None
            self.tests[condition.atom or condition] = test or _Test(equal(condition, 0), 0, is_negated=True)
            return
        for atom in atoms_in(condition):
            if atom in self._opened:
                continue
            self._opened.add(atom)
            if atom.kind in _COMPARISONS:
                self.tests[atom] = self._test_with_a_constant(atom) or _Test(atom.dim, 0, is_negated=False)
            else:
                for argument in atom.arguments:
                    self.add_condition(argument)

    def _are_logical(self, dims: Sequence[Dim]) -> bool:
        """Whether their values follow from the leaves alone."""
        atoms = [atom for dim in dims for atom in atoms_in(dim)]
        for atom in atoms:
            if atom not in self._is_logical:
                chooses_logically = atom.kind in _CHOICES and self._are_logical(atom.arguments[-2:])
                self._is_logical[atom] = atom.kind in _COMPARISONS or chooses_logically
        return all(self._is_logical[atom] for atom in atoms)

    def _test_with_a_constant(self, comparison: Atom) -> _Test | None:
        match comparison.kind, *comparison.arguments:
            case "less", int(limit), Expression() as dim:
                return self._test_at_hand(dim, limit, is_negated=False)
            case "less", Expression() as dim, int(limit):
                return self._test_at_hand(dim, limit - 1, is_negated=True)
            case ("equal", Expression() as dim, 0) | ("equal", 0, Expression() as dim) if bounds(dim)[0] >= 0:
                return self._test_at_hand(dim, 0, is_negated=True)
        return None

    def _test_at_hand(self, dim: Expression, limit: int, *, is_negated: bool) -> _Test | None:
        for factor in (1, math.gcd(*dim.terms.values())):
            if abs(limit) < _LARGEST_LIMIT and (part := dim // factor) in self._at_hand:
                return _Test(part, limit // factor, is_negated)
        return None
