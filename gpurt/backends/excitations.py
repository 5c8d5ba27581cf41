"""Finds squeeze-and-excite: a pool, two small layers that make a gate of it, and the ops that apply the gate."""

from collections.abc import Container, Sequence

import onnx_ir as ir

from gpurt.backends.fusion import Gate, Group, only_reader
from gpurt.graph.edit import producer
from gpurt.graph.facts import FLOATS, Operation, facts
from gpurt.graph.shape_rules import QUANTIZING
from gpurt.kernels_cuda.gemm import excitation
from gpurt.kernels_cuda.launch.site import Target
from gpurt.support.fast_paths import FastPath

_POOLS = ("GlobalAveragePool", "GlobalMaxPool", "AveragePool", "MaxPool", "ReduceMean", "ReduceMax", "ReduceSum")
_RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")


def join_excitations(
    kernel_nodes: Sequence[ir.Node],
    groups: dict[ir.Node, Group],
    idle: Container[ir.Node],
    kept: Container[ir.Value],
    target: Target,
) -> None:
    """Makes one group of all its parts, or else of the two layers."""

    def next_group(value: ir.Value) -> tuple[list[ir.Node], Group | None]:
        """The reshapes that follow a row of channels, and the group that alone reads what they give."""
        reshapes, rows = [], facts(value).shape
        while (reader := only_reader(value, idle, kept)) in groups and reader and reader.op_type in _RESHAPES:
            reshapes.append(reader)
            value = reader.outputs[0]
        shape = facts(value).shape
        keeps_rows = shape and rows and shape[:2] == rows[:2] and set(shape[2:] + rows[2:]) <= {1}
        return reshapes, groups.get(reader) if reader and keeps_rows and reader.op_type not in QUANTIZING else None

    def joins_scaling(pool: Group, first: Group, second: Group) -> bool:
        (before, reader), (after, scaling) = next_group(pool.result), next_group(second.result)
        if reader is not first or scaling is None or scaling.anchor or scaling.gate or pool.prologue:
            return False
        gate = Gate(pool, first, second, [*pool.nodes, *before, *first.nodes, *second.nodes, *after])
        factors, scaled = facts(gate.result), facts(scaling.result)
        if not scaled.channels_last or not scaled.shape or factors.shape != (*scaled.shape[:2], 1, 1):
            return False
        layers = (Operation(first.nodes[0]), Operation(second.nodes[0]))
        if factors.dtype not in FLOATS or not excitation.can_scale(*layers, target):
            return False
        scaling.gate = gate
        groups.update(dict.fromkeys(gate.nodes, scaling))
        return True

    for node in kernel_nodes:
        first = groups[node]
        if node is not first.anchor or first.nodes[0] is not node or (pool := _pool_before(node)) is None:
            continue
        reader = only_reader(first.result, idle, kept)
        if reader not in groups or reader is not (second := groups[reader]).anchor or second.nodes[0] is not reader:
            continue
        if reader is None or reader.inputs[0] is not first.result:
            continue
        may_scale = FastPath.FUSED_BLOCKS in target.fast_paths and pool in groups and groups[pool].anchor is pool
        if may_scale and joins_scaling(groups[pool], first, second):
            continue
        if excitation.suits(Operation(node)) and excitation.suits(Operation(reader)):
            second.feeder = first
            groups.update(dict.fromkeys(second.nodes, second))


def _pool_before(node: ir.Node) -> ir.Node | None:
    """If the node multiplies one pooled row for each image. Other rows may be many, and are better off in a GEMM."""
    if node.op_type not in ("Conv", "MatMul"):
        return None
    source = node.inputs[0]
    while (view := producer(source, *_RESHAPES, "Cast")) is not None:
        source = view.inputs[0]
    pool = producer(source, *_POOLS)
    images = None if pool is None else facts(Operation(pool).value(0)).shape
    return pool if images and len(images) == 4 and images[0] == Operation(node).shape()[0] else None
