"""Symbolic sizes as lines of integer arithmetic."""

from collections.abc import Mapping

from gpurt.graph.arithmetic import _TEMPLATES
from gpurt.graph.dims import Atom, Dim, Expression, Symbol


class Arithmetic:
    """Appends to `lines` what each size needs, once."""

    def __init__(self, symbols: Mapping[Symbol, str], lines: list[str]) -> None:
        self._names: dict[Atom | Expression, str] = dict(symbols.items())
        self._lines, self._first = lines, len(symbols)

    def __call__(self, dim: Dim) -> str:
        """A number, or the name of a variable."""
        if not isinstance(dim, Expression):
            return f"{dim:d}"
        if dim.atom is not None:
            return self._atom(dim.atom)
        if dim not in self._names:
            terms = [
                " * ".join([f"{coefficient:d}"] * (coefficient != 1 or not atoms) + list(map(self._atom, atoms)))
                for atoms, coefficient in dim.terms.items()
            ]
            self._assign(dim, " + ".join(terms).replace("+ -", "- "))
        return self._names[dim]

    def _atom(self, atom: Atom) -> str:
        if atom not in self._names:
            arguments = list(map(self, atom.arguments))
            if atom.kind == "broadcast":
                self._assign(atom, "".join(f"{each} if {each} != 1 else " for each in arguments) + "1")
            else:
                self._assign(atom, _TEMPLATES[atom.kind].format(*arguments))
        return self._names[atom]

    def _assign(self, key: Atom | Expression, code: str) -> None:
        self._names[key] = f"n{len(self._names) - self._first}"
        self._lines.append(f"{self._names[key]} = {code}")
