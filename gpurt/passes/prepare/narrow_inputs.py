"""Fixes the open sizes of inputs that can only have one value, such as the channels that a convolution takes."""

import onnx_ir as ir

from gpurt.graph.dims import Dim, Expression, Symbol
from gpurt.graph.facts import facts, requirements
from gpurt.graph.shapes.inference import declare_inputs
from gpurt.passes.simplify.fold_constants import fold_constants


def narrow_inputs(graph: ir.Graph) -> None:
    forced: dict[Dim, int] = {}
    for node in graph:
        for requirement in requirements(node):
            forced |= _forced_size(requirement.holds)
    changed = False
    for value in graph.inputs:
        sizes = facts(value).shape or ()
        if value.shape is not None and any(size in forced for size in sizes):
            value.shape = ir.Shape([forced.get(size, old) for size, old in zip(sizes, value.shape, strict=True)])
            changed = True
    if changed:
        declare_inputs(graph)
        fold_constants(graph)


def _forced_size(holds: Dim) -> dict[Dim, int]:
    atom = holds.atom if isinstance(holds, Expression) else None
    if atom is not None and atom.kind == "equal":
        for size, number in (atom.arguments, atom.arguments[::-1]):
            if isinstance(size, Expression) and isinstance(size.atom, Symbol) and isinstance(number, int):
                return {size: number}
    return {}
