"""The registry of launchers. A launcher turns one node into launches, once, at load; it never launches."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from gpurt.device.source import KernelSource
from gpurt.graph.dims import Dim, is_static, product, static
from gpurt.graph.facts import BFLOAT16, FLOATS, Operation
from gpurt.plan.steps import Launch

if TYPE_CHECKING:
    from gpurt.kernels_cuda.launch.site import Site

C_TYPES: dict[np.dtype, str] = {
    np.dtype(np.bool_): "bool",
    np.dtype(np.int8): "signed char",
    np.dtype(np.uint8): "unsigned char",
    np.dtype(np.int16): "short",
    np.dtype(np.uint16): "unsigned short",
    np.dtype(np.int32): "int",
    np.dtype(np.uint32): "u32",
    np.dtype(np.int64): "i64",
    np.dtype(np.uint64): "u64",
    np.dtype(np.float16): "half",
    BFLOAT16: "bfloat16",
    np.dtype(np.float32): "float",
    np.dtype(np.float64): "double",
}

Launches: TypeAlias = Callable[["Site"], Sequence[Launch]]
Declines: TypeAlias = Callable[[Operation], str | None]


@dataclass(frozen=True)
class Launcher:
    launches: Launches
    declines: Declines
    takes_epilogue: bool
    takes_prologue: Callable[[Operation], bool]


@dataclass(frozen=True)
class TypeName:
    """A C++ type, as an entry of a kernel's `Config`."""

    name: str


ConfigValue: TypeAlias = np.dtype | TypeName | bool | int | float
LAUNCHERS: dict[str, Launcher] = {}


def launcher(
    *op_types: str,
    declines: Declines = lambda _: None,
    takes_epilogue: bool = False,
    takes_prologue: Callable[[Operation], bool] = lambda _: False,
) -> Callable[[Launches], Launches]:
    """Registers a launcher. `declines` gives the reason why a node must run on the host instead, if any.

    Where it `takes_prologue`, it must read input 0 through `Site.computed_input`.

    The backend has already made sure that a shape rule gave every output's shape, that every input's rank is
    known, and that all types are in `C_TYPES`.
    """

    def register(launches: Launches) -> Launches:
        LAUNCHERS.update(dict.fromkeys(op_types, Launcher(launches, declines, takes_epilogue, takes_prologue)))
        return launches

    return register


def only_when(condition: Dim, launches: Sequence[Launch]) -> list[Launch]:
    return [replace(launch, when=launch.when * condition) for launch in launches]


def either(*ways: Sequence[Launch]) -> list[Launch]:
    """Ways to do one thing at different sizes. The first that any size takes is the usual one."""
    found: list[Launch] = []
    for way in ways:
        found += [replace(x, is_alternative=x.is_alternative or bool(found)) for x in way if x.when != 0]
    return found


def needs_floats(operation: Operation) -> str | None:
    return None if operation.dtype() in FLOATS else f"its kernel does not take {operation.dtype()}"


def literal(number: bool | int | float, *, double: bool = False) -> str:
    """A number as C++ source."""
    if isinstance(number, bool | np.bool_):
        return "true" if number else "false"
    if isinstance(number, int | np.integer):
        if -(2**31) < number < 2**31:
            return f"{number:d}"
        return f"{number:d}ull" if number >= 2**63 else f"({int(number) + 1:d}ll - 1)"
    if np.isfinite(number):
        return repr(float(number)) if double else f"{float(np.float32(number))!r}f"
    return "(infinity() - infinity())" if np.isnan(number) else "infinity()" if number > 0 else "(-infinity())"


def kernel(file: str, function: str, generated: str = "", /, **config: ConfigValue) -> KernelSource:
    """`function<Config>` of a file such as "gemm/matmul.cu". Types become aliases in `Config`, numbers constants."""
    members = []
    for name, value in config.items():
        if isinstance(value, np.dtype | TypeName):
            members.append(f"using {name} = {value.name if isinstance(value, TypeName) else C_TYPES[value]};")
        else:
            members.append(f"static constexpr auto {name} = {literal(value)};")
    definitions = generated + "struct Config {\n" + "".join(f"  {member}\n" for member in members) + "};\n"
    cluster_blocks = config.get("cluster_blocks", 0)
    assert isinstance(cluster_blocks, int)
    return KernelSource(Path(__file__).parents[1] / file, function, definitions, cluster_blocks=cluster_blocks)


def can_pack(operation: Operation, index: int) -> bool:
    """Whether `Site.packable` takes this input."""
    shape = operation.shape(index)
    return is_static(shape) and 0 < static(product(shape)) < 2**31
