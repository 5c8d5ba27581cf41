"""The point at which the host reads the counts, checks what the model requires of them, and drops the padding."""

from collections.abc import Iterable, Sequence

import numpy as np
import onnx_ir as ir

from gpurt.graph.counts import FORMULAS, STANDS_FOR, TRIM, WAITS_BECAUSE, Formulas
from gpurt.graph.dims import Dim, maximum, symbols_in
from gpurt.graph.edit import redirect
from gpurt.graph.facts import Facts, Requirement, facts, requirements
from gpurt.graph.shapes.inference import declare
from gpurt.passes.padding.movement import packed
from gpurt.passes.padding.padder import Padder, shape_of


def postponed(node: ir.Node, taken: Dim) -> list[Requirement]:
    """The node's requirements, in a form that outlives it. Those of a branch that is not taken hold."""
    if not requirements(node):
        return []
    inputs = [ir.Value() for value in node.inputs if value is not None]
    for stand_in, value in zip(inputs, filter(None, node.inputs), strict=True):
        declare(stand_in, Facts(facts(value).dtype, facts(value).shape))
    described = ir.Node("", node.op_type, inputs, name=node.name)
    return [type(each)(maximum(each.holds, 1 - taken), described, each.need) for each in requirements(node)]


def trim(padder: Padder, sizes: Iterable[ir.Value], needs: Sequence[Requirement], reason: str) -> None:
    """`sizes` are the values whose elements follow from counts. The counts become symbols that the host knows."""
    tensors, sizes = ([value for value in values if value.uses()] for values in (padder.twins, sizes))
    described = [value for need in needs for value in need.node.inputs if value is not None]
    dims = [size for value in (*tensors, *described) for size in facts(value).shape or ()]
    dims += [need.holds for need in needs]
    dims += [number for value in sizes for number in np.asarray(facts(value).content).flat]
    counts = sorted(symbols_in(dims) & padder.counts.keys(), key=lambda symbol: symbol.serial)
    if counts or needs:
        table = padder.sizes([symbol.dim for symbol in counts]) if counts else None
        # Each is a value of its own, which the host may change.
        flat = [padder.op("Identity", packed(padder, padder.twins[value], shape_of(value))) for value in tensors]
        node = ir.Node("", TRIM, [table, *flat], num_outputs=len(tensors), name=padder.node.name)
        node.meta.update({FORMULAS: Formulas(counts, np.empty(0)), WAITS_BECAUSE: reason})
        node.meta[STANDS_FOR] = padder.node.meta[STANDS_FOR]
        requirements(node).extend(needs)
        assert padder.node.graph is not None
        padder.node.graph.insert_before(padder.node, node)
        for value, trimmed in zip(tensors, node.outputs, strict=True):
            trimmed.name = value.name
            declare(trimmed, Facts(facts(value).dtype, facts(value).shape))
            redirect(value, trimmed)
    padder.forget_counts()
    for value in sizes:
        redirect(value, as_sizes(padder, value))


def as_sizes(padder: Padder, value: ir.Value) -> ir.Value:
    known = facts(value)
    assert known.dtype is not None
    return padder.sizes(known.content, known.dtype)
