"""Arithmetic on counts that only the device knows."""

import functools

from gpurt.graph.counts import JOINED_POSITIONS, SIZES, Formulas, formulas_of
from gpurt.graph.dims import Atom, Dim, Expression, Symbol, ceil_div, maximum
from gpurt.graph.facts import Operation
from gpurt.kernels_cuda.launch.launcher import C_TYPES, TypeName, kernel, launcher, literal
from gpurt.kernels_cuda.launch.site import Site
from gpurt.kernels_cuda.launch.thread_group import WARP
from gpurt.plan.steps import Launch

_FILE = "selection/counts.cu"
_THREADS = 256
_MOST_COUNTS = 256  # A kernel's arguments are limited.
_TEMPLATES = {
    "floor_div": "sizes::floor_div({}, {})",
    "min": "min({}, {})",
    "max": "max({}, {})",
    "less": "{} < {}",
    "equal": "{} == {}",
    "select": "{} ? {} : {}",
    "scaled": "sizes::scaled({}, {}, {})",
}


class _Printer:
    """Turns sizes into C++ statements. Whatever the host can work out becomes an argument."""

    def __init__(self, formulas: Formulas) -> None:
        self._counts = frozenset(formulas.counts)
        self._names: dict[Atom, str] = {symbol: f"*count{index}" for index, symbol in enumerate(formulas.counts)}
        self.known: dict[Dim, str] = {}
        self.statements: list[str] = []

    def __call__(self, dim: Dim) -> str:
        if not isinstance(dim, Expression):
            return f"i64({literal(dim)})"
        terms = (" * ".join([self(factor), *map(self._atom, atoms)]) for atoms, factor in dim.terms.items())
        return f"({' + '.join(terms)})"

    def _atom(self, atom: Atom) -> str:
        if not atom.symbols & self._counts:
            return self.known.setdefault(atom.dim, f"known{len(self.known)}")
        if atom not in self._names:
            assert not isinstance(atom, Symbol)
            arguments = list(map(self, atom.arguments))
            if atom.kind == "broadcast":
                code = functools.reduce("sizes::broadcast({}, {})".format, arguments)
            else:
                code = _TEMPLATES[atom.kind].format(*arguments)
            self._names[atom] = name = f"n{len(self.statements)}"
            self.statements.append(f"const i64 {name} = {code};")
        return self._names[atom]


def _declines(operation: Operation) -> str | None:
    return f"it depends on more than {_MOST_COUNTS} counts" if len(operation.indices) > _MOST_COUNTS else None


@launcher(SIZES, declines=_declines)
def evaluate_sizes(site: Site) -> list[Launch]:
    formulas, out = formulas_of(site.node), site.output(channels_last=False)
    printer = _Printer(formulas)
    stores = [f"out[{index}] = {printer(dim)};" for index, dim in enumerate(formulas.dims.flat)]
    members = [f"const i64* count{index};" for index in site.indices] + [f"i64 {x};" for x in printer.known.values()]
    lines = [*members, f"__device__ void store({C_TYPES[out.dtype]}* out) const {{", *printer.statements, *stores, "}"]
    generated = "struct GeneratedFormulas {\n" + "".join(f"  {line}\n" for line in lines) + "};\n"
    source = kernel(_FILE, "evaluate_sizes", generated, Formulas=TypeName("GeneratedFormulas"), T=out.dtype)
    return [Launch(source, 1, WARP, (*map(site.input, site.indices), *printer.known, out))]


@launcher(JOINED_POSITIONS)
def joined_positions(site: Site) -> list[Launch]:
    bounds = formulas_of(site.node).dims
    grid = (ceil_div(functools.reduce(maximum, bounds), _THREADS), len(bounds))
    table = site.dense()
    arguments = (table, table.sliced(0, 1, 1), site.output())
    return [Launch(kernel(_FILE, "joined_positions", threads=_THREADS), grid, _THREADS, arguments)]
