"""Compiles symbolic sizes to one straight-line Python function, so that a new size costs only arithmetic."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias, TypeVar

from gpurt.graph.dims import Atom, Dim, Expression
from gpurt.graph.shapes.straight_line import compile_lines

_Given = TypeVar("_Given", bound=Atom | Expression)
_Named: TypeAlias = Atom | Expression | tuple[Atom, ...] | str
_TEMPLATES = {
    "floor_div": "{0} // {1} if {1} else 0",
    "min": "{0} if {0} < {1} else {1}",
    "max": "{0} if {0} > {1} else {1}",
    "less": "1 if {0} < {1} else 0",
    "equal": "1 if {0} == {1} else 0",
    "select": "{1} if {0} else {2}",
    "scaled": "scaled({0}, {1} / {2})",
}


def _is_positive(dim: Dim) -> bool:
    """Even at sizes that the model refuses, where a dim may leave its bounds."""
    if not isinstance(dim, Expression):
        return dim > 0
    return dim.atom is not None and dim.atom.kind == "max" and any(map(_is_positive, reversed(dim.atom.arguments)))


class Arithmetic:
    """Appends to `lines` what each size needs, once."""

    def __init__(self, given: Mapping[_Given, str], lines: list[str]) -> None:
        self._names: dict[_Named, str] = dict(given.items())
        self._lines, self._serials = lines, itertools.count()

    def __call__(self, dim: Dim) -> str:
        """A number, or the name of a variable."""
        if not isinstance(dim, Expression):
            return f"{dim:d}"
        if dim.atom is not None:
            return self._atom(dim.atom)
        if dim not in self._names:
            terms = [self._term(coefficient, tuple(atoms)) for atoms, coefficient in dim.terms.items()]
            code = (
                " + ".join(sorted(terms, key=lambda term: term[0] == "-")).replace("+ -", "- ").replace("- 1 * ", "- ")
            )
            if code.isidentifier():
                self._names[dim] = code
            else:
                self._assign(dim, code)
        return self._names[dim]

    def _term(self, coefficient: int, atoms: tuple[Atom, ...]) -> str:
        if not atoms:
            return f"{coefficient:d}"
        if len(atoms) > 1 and atoms not in self._names:  # Many sizes are multiples of one product.
            self._assign(atoms, " * ".join(map(self._atom, atoms)))
        product = self._names[atoms] if len(atoms) > 1 else self._atom(atoms[0])
        return product if coefficient == 1 else f"{coefficient:d} * {product}"

    def _atom(self, atom: Atom) -> str:
        if atom not in self._names:
            arguments = list(map(self, atom.arguments))
            if atom.kind == "broadcast":
                self._assign(atom, "".join(f"{each} if {each} != 1 else " for each in arguments) + "1")
            elif atom.kind == "floor_div" and _is_positive(atom.arguments[1]):
                self._assign(atom, " // ".join(arguments))
            else:
                self._assign(atom, _TEMPLATES[atom.kind].format(*arguments))
        return self._names[atom]

    def name(self, code: str) -> str:
        """A variable that holds the value of some code."""
        if code not in self._names:
            self._assign(code, code)
        return self._names[code]

    def _assign(self, key: _Named, code: str) -> None:
        self._names[key] = f"n{next(self._serials)}"
        self._lines.append(f"{self._names[key]} = {code}")


def compile_dims(given: Sequence[Atom | Expression], dims: Sequence[Dim]) -> Callable[..., list[int]]:
    """A function from the given values, such as the symbols', to the dims'. No name from a model reaches its source."""
    names, lines = {each: f"s{index}" for index, each in enumerate(given)}, list[str]()
    results = list(map(Arithmetic(names, lines), dims))
    function = compile_lines(list(names.values()), lines, results)
    vars(function)["recipe"] = compile_dims, (given, dims)  # How the cache of plans stores it.
    return function
