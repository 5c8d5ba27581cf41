"""The table of rewrites. Each gives the padded twins of its node's outputs, or raises `NeedsTheHostError`."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import onnx_ir as ir

from gpurt.graph.dims import Shape
from gpurt.graph.facts import Operation
from gpurt.passes.padding.padder import NeedsTheHostError, Padder

Rewrite: TypeAlias = Callable[[Padder, Operation], ir.Value | Sequence[ir.Value]]
REWRITES: dict[str, Rewrite] = {}


def pads(*op_types: str) -> Callable[[Rewrite], Rewrite]:
    def register(function: Rewrite) -> Rewrite:
        REWRITES.update(dict.fromkeys(op_types, function))
        return function

    return register


def require_exact(padder: Padder, shape: Shape, axes: Iterable[int] | None = None) -> None:
    for axis in range(len(shape)) if axes is None else axes:
        if padder.is_counted(shape[axis]):
            raise NeedsTheHostError(f"its kernel needs the true size of axis {axis}")
