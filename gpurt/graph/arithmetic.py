"""Compiles symbolic sizes to one straight-line Python function, so that a new size costs only arithmetic."""

from collections.abc import Callable, Sequence

from gpurt.graph.dims import Atom, Dim, Expression, Symbol, scaled

_TEMPLATES = {
    "floor_div": "{0} // {1} if {1} else 0",
    "min": "{0} if {0} < {1} else {1}",
    "max": "{0} if {0} > {1} else {1}",
    "less": "1 if {0} < {1} else 0",
    "equal": "1 if {0} == {1} else 0",
    "select": "{1} if {0} else {2}",
    "scaled": "scaled({0}, {1} / {2})",
}


def compile_dims(symbols: Sequence[Symbol], dims: Sequence[Dim]) -> Callable[..., list[int]]:
    """A function from the symbols' values to the dims' values. No name from a model reaches its source."""
    names: dict[Atom | Expression, str] = {symbol: f"s{index}" for index, symbol in enumerate(symbols)}
    lines = [f"def sizes({', '.join(names.values())}):"]

    def assign(key: Atom | Expression, code: str) -> None:
        names[key] = f"v{len(names)}"
        lines.append(f"{names[key]} = {code}")

    def of_atom(atom: Atom) -> str:
        if atom not in names:
            arguments = [of_dim(argument) for argument in atom.arguments]
            if atom.kind == "broadcast":
                assign(atom, "".join(f"{argument} if {argument} != 1 else " for argument in arguments) + "1")
            else:
                assign(atom, _TEMPLATES[atom.kind].format(*arguments))
        return names[atom]

    def of_dim(dim: Dim) -> str:
        if not isinstance(dim, Expression):
            return f"{dim:d}"
        if dim.atom is not None:
            return of_atom(dim.atom)
        if dim not in names:
            terms = [
                [f"{coefficient:d}"] * (coefficient != 1 or not factors) + [of_atom(atom) for atom in factors]
                for factors, coefficient in dim.terms.items()
            ]
            assign(dim, " + ".join(" * ".join(term) for term in terms))
        return names[dim]

    results = ", ".join([of_dim(dim) for dim in dims])
    namespace: dict[str, Callable[..., list[int]]] = {}
    exec("\n    ".join([*lines, f"return [{results}]"]), {"scaled": scaled}, namespace)
    return namespace["sizes"]
