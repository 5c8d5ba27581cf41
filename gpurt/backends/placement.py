"""Decides where each node of a graph runs on a GPU machine, and why not in a kernel."""

from collections.abc import Collection
from enum import Enum, auto

import onnx_ir as ir

from gpurt.graph.caches import changes_state
from gpurt.graph.counts import ON_DEVICE, TRIM, WAITS_BECAUSE
from gpurt.graph.edit import is_port, subgraphs
from gpurt.graph.facts import Operation, facts, symbols_of
from gpurt.graph.shape_rules import RULES
from gpurt.graph.shapes.inference import has_exact_shapes
from gpurt.kernels_cuda.elementwise import expressions
from gpurt.kernels_cuda.launch.catalogue import all_launchers
from gpurt.kernels_cuda.launch.launcher import C_TYPES

_MOST_ELEMENTWISE_INPUTS = 32  # A kernel's arguments are limited.
_BUILT_ON = {"conv": ("gemm",), "recurrent": ("gemm",)}


class Where(Enum):
    KERNEL = auto()
    HOST = auto()
    SIZES = auto()  # It gets no step: its result follows from sizes alone, or only its shape is used.


def place_nodes(graph: ir.Graph, failed_families: Collection[str] = ()) -> dict[ir.Node, tuple[Where, str]]:
    """The reason is empty unless the node is a fallback."""
    is_loop_body = graph.meta.get("is_loop_body", False)
    on_host: set[ir.Value] = set(graph.inputs[:2] if is_loop_body else ())
    places: dict[ir.Node, tuple[Where, str]] = {}
    for node in graph:
        inputs = [value for value in node.inputs if value is not None]
        is_idle_port = is_port(node) and (on_host.issuperset(inputs) or why_no_kernel(node, failed_families))
        if node.op_type == TRIM:
            places[node] = Where.HOST, ""
        elif all(facts(value).content is not None for value in node.outputs):
            places[node] = Where.SIZES, ""
        elif subgraphs(node) or is_idle_port or _is_shape_arithmetic(node, inputs, on_host):
            places[node] = Where.HOST, ""
        elif reason := why_no_kernel(node, failed_families):
            places[node] = Where.HOST, node.meta.get(WAITS_BECAUSE, reason)
        else:
            places[node] = Where.KERNEL, ""
        if places[node][0] is not Where.KERNEL and not subgraphs(node):
            on_host.update(node.outputs)
    for node in reversed(graph):
        users = [user for value in node.outputs for user in value.consumers()]
        is_needed = is_port(node) or not has_exact_shapes(node) or any(map(symbols_of, node.outputs))
        if not (is_needed or changes_state(node)) and all(
            user in places and places[user][0] is Where.SIZES for user in users
        ):
            places[node] = Where.SIZES, ""
    return places


def why_no_kernel(node: ir.Node, failed_families: Collection[str]) -> str | None:
    return _declines(node) or _distrusts(node, failed_families)


def _is_shape_arithmetic(node: ir.Node, inputs: list[ir.Value], on_host: set[ir.Value]) -> bool:
    """A few numbers made from a few that the host already has, such as the root of a size."""
    variable = [value for value in inputs if value.const_value is None]
    is_small = all(facts(value).is_small for value in (*inputs, *node.outputs))
    return is_small and bool(variable) and on_host.issuperset(variable) and not node.meta.get(ON_DEVICE)


def family_of(op_type: str) -> str:
    """The folder of kernels_cuda that holds the op's launcher."""
    launcher = all_launchers().get(op_type)
    return "elementwise" if launcher is None else launcher.launches.__module__.split(".")[-2]


def _distrusts(node: ir.Node, failed_families: Collection[str]) -> str | None:
    if not failed_families:
        return None
    family = family_of(node.op_type)
    for used in (family, *_BUILT_ON.get(family, ()), "elementwise"):  # Every family copies with that one's kernel.
        if used in failed_families:
            return f"the {used} kernels failed the self-check"
    return None


def _declines(node: ir.Node) -> str | None:
    launcher = all_launchers().get(node.op_type)
    is_elementwise = node.op_type in expressions.EXPRESSIONS
    if node.op_type not in RULES or (launcher is None and not is_elementwise):
        return "it has no kernel"
    operation = Operation(node)
    used = [value for index, value in enumerate(node.outputs) if index == 0 or operation.needs_output(index)]
    known = [facts(value) for value in (*node.inputs, *used) if value is not None]
    if not has_exact_shapes(node) or any(each.shape is None for each in known):
        return "its sizes cannot be worked out before it runs"
    for each in known:
        if each.dtype not in C_TYPES:
            return f"kernels do not take {each.dtype}"
    if launcher is not None:
        return launcher.declines(operation)
    if len(node.inputs) > _MOST_ELEMENTWISE_INPUTS:
        return f"its kernel takes at most {_MOST_ELEMENTWISE_INPUTS} inputs"
    return expressions.declines(operation)
