"""Walks a copy of a lowered graph, and pads all that follows a count until some node needs the host."""

from collections.abc import Callable, Collection, Sequence
from functools import partial

import numpy as np
import onnx_ir as ir

from gpurt.backends.placement import why_no_kernel
from gpurt.graph.counts import ON_DEVICE, STANDS_FOR, TRIM, WAITS_BECAUSE
from gpurt.graph.dims import at_most, minimum
from gpurt.graph.edit import captured, is_port, producer, redirect, remove, replace, scalar, subgraphs, walk
from gpurt.graph.facts import Facts, Operation, Requirement, UnknownError, facts, requirements
from gpurt.graph.shapes.inference import OPSET, declare, declare_inputs, infer_node
from gpurt.passes.layout.choose_layout import choose_layout
from gpurt.passes.padding import arithmetic, branches, movement  # noqa: F401 - importing them registers rewrites.
from gpurt.passes.padding.budget import Budget
from gpurt.passes.padding.padder import NeedsTheHostError, Padder, shape_of
from gpurt.passes.padding.registry import REWRITES
from gpurt.passes.padding.selection import MAKE_COUNTS
from gpurt.passes.padding.spelling import SPELLINGS
from gpurt.passes.padding.trimming import as_sizes, postponed, trim
from gpurt.support.errors import Error

_SIZES_FROM_DATA = {"TopK": (1,), "Slice": (1, 2)}  # The inputs that set a size, which the op itself bounds.
_KEEP_A_NUMBER = ("Cast", "Reshape", "Squeeze", "Unsqueeze")


def padded(graph: ir.Graph, failed_families: Collection[str]) -> ir.Graph:
    """The graph itself if no size in it depends on data."""
    if not any(map(_may_make_a_count, walk(graph))):
        return graph
    copy = branches.copy_sharing_constants(graph)
    copy.meta[OPSET] = graph.meta[OPSET]
    declare_inputs(copy)
    _Walk(copy, Budget(copy.inputs), failed_families).run()
    choose_layout(copy)
    return copy


def _may_make_a_count(node: ir.Node) -> bool:
    if node.op_type in (*MAKE_COUNTS, *SPELLINGS):
        return True
    deciding = (0,) if node.op_type == "If" else _SIZES_FROM_DATA.get(node.op_type, ())
    return any(_is_on_device(Operation(node).value(index)) for index in deciding)


def _is_on_device(value: ir.Value) -> bool:
    """Whether a kernel has a part in making it. The host works out a few numbers from a few for itself."""
    waiting, seen = [value], set()
    while waiting:
        each = waiting.pop()
        if each in seen or (maker := each.producer()) is None or facts(each).content is not None:
            continue
        inputs = [operand for operand in maker.inputs if operand is not None]
        if maker.meta.get(ON_DEVICE) or not all(facts(operand).is_small for operand in inputs):
            return True
        seen.add(each)
        waiting += inputs
    return False


def _ceiling(value: ir.Value) -> int | None:
    """The constant of `min(300, value)`."""
    while (view := producer(value, *_KEEP_A_NUMBER)) is not None:
        value = Operation(view).value(0)
    least = producer(value, "Min", "Clip")
    limits = [] if least is None else least.inputs[2:] if least.op_type == "Clip" else least.inputs
    numbers = [number for number in map(scalar, limits) if number is not None and 0 <= number < 2**31]
    return int(min(numbers)) if numbers else None


class _Walk:
    def __init__(self, graph: ir.Graph, budget: Budget, failed_families: Collection[str]) -> None:
        self._graph, self._budget, self._failed_families = graph, budget, failed_families
        self._padder = Padder()
        self._sizes: list[ir.Value] = []  # Values whose elements follow from counts. No node makes them.
        self._needs: list[Requirement] = []
        self._added: list[ir.Node] = self._padder.added

    def run(self) -> None:
        waiting = []
        for node in list(self._graph):
            if is_port(node) and self._padder.involves_counts(node.inputs[0]):
                waiting.append(node)
            else:
                self._visit(node)
        # The other outputs are made before the wait.
        end = ir.Node("", "Identity", [], name=self._graph.name)
        end.meta[STANDS_FOR] = (waiting or list(self._graph))[-1].meta[STANDS_FOR]
        self._graph.append(end)
        self._trim(end, "")
        self._graph.remove([end, *waiting])
        self._graph.extend(waiting)
        for port in waiting:
            infer_node(port)
            if producer(trimmed := Operation(port).value(0), TRIM) and not trimmed.is_graph_output():
                self._graph.outputs[list(self._graph.outputs).index(port.outputs[0])] = trimmed
                remove(port)

    def _trim(self, before: ir.Node, reason: str) -> None:
        self._padder.node = before
        trim(self._padder, self._sizes, self._needs, reason)
        self._sizes, self._needs = [], []

    def _visit(self, node: ir.Node) -> None:
        self._padder.node = node
        self._count_what_data_decides(node)
        infer_node(node)
        reads = [*node.inputs, *(value for body in subgraphs(node).values() for value in captured(body))]
        involves_counts = any(map(self._padder.involves_counts, reads))
        if (rewrite := self._rewrite_for(node, involves_counts)) is not None:
            try:
                return self._attempt(node, rewrite)
            except NeedsTheHostError as reason:
                if self._padder.taken != 1:
                    raise
                if involves_counts:
                    self._trim(node, f"{node.op_type} node {node.name!r} needs them: {reason}")
                    return self._visit(node)
                node.meta[WAITS_BECAUSE] = str(reason)
                infer_node(node)
        self._budget.note(node)
        for body in subgraphs(node).values():
            _Walk(body, self._budget, self._failed_families).run()
        return None

    def _count_what_data_decides(self, node: ir.Node) -> None:
        padder = self._padder
        for index in _SIZES_FROM_DATA.get(node.op_type, ()):
            operation = Operation(node)
            known, x = facts(value := operation.value(index)), facts(operation.value(0))
            is_a_number = known.is_small_integer and known.shape == (1,) and known.elements is None
            if not is_a_number or not x.shape or not _is_on_device(value):
                continue
            count = padder.op("Cast", padder.reshape(value, ()), to=int(ir.DataType.INT64))
            number = padder.new_count(count, most := _ceiling(value), signed=True)
            if node.op_type == "TopK":
                requirements(node)[:] = [Requirement(at_most(0, number), node, "a k of 0 or more")]
                self._needs += postponed(node, padder.taken)
                size = padder.bound(x.shape[operation.axis(-1)])
                number = padder.new_count(count, size if most is None else minimum(most, size))
            self._sizes.append(stand_in := ir.Value(name=value.name))
            declare(stand_in, Facts(known.dtype, (1,), np.array([number], object)))
            node.replace_input_with(index, stand_in)

    def _rewrite_for(self, node: ir.Node, involves_counts: bool) -> Callable[[Operation], None] | None:
        is_guarded = self._padder.taken != 1
        if node.op_type in SPELLINGS:
            return self._spell
        if node.op_type == "If" and (self._padder.involves_counts(node.inputs[0]) or _may_make_a_count(node)):
            return partial(self._pad, lambda operation: branches.run_both(self._padder, operation, self._visit))
        if not (involves_counts or is_guarded or node.op_type in MAKE_COUNTS):
            return None
        if node.outputs and all(facts(value).content is not None for value in node.outputs):
            return self._follow_sizes
        return partial(self._pad, self._by_its_rule)

    def _attempt(self, node: ir.Node, rewrite: Callable[[Operation], None]) -> None:
        """If it fails, the graph is left as it was."""
        neighbours, needs = set(self._graph) if node.op_type in ("If", *SPELLINGS) else None, len(self._needs)
        start = len(self._added)
        try:
            rewrite(Operation(node))
        except (NeedsTheHostError, UnknownError, Error) as error:
            added = self._added[start:] if neighbours is None else [x for x in self._graph if x not in neighbours]
            for each in reversed(added):
                if each.graph is not None:
                    remove(each)
            del self._needs[needs:]
            if isinstance(error, NeedsTheHostError):
                raise
            raise NeedsTheHostError("its sizes cannot be worked out before it runs") from error

    def _spell(self, operation: Operation) -> None:
        node, earlier = operation.node, set(self._graph)
        replace(node, *SPELLINGS[node.op_type](operation))
        added = [each for each in self._graph if each not in earlier]
        for each in reversed(added):
            each.meta[STANDS_FOR] = node.meta[STANDS_FOR]
            if not any(value.uses() for value in each.outputs):
                remove(each)
        for each in added:
            if each.graph is not None:
                self._visit(each)

    def _follow_sizes(self, operation: Operation) -> None:
        self._needs += postponed(operation.node, self._padder.taken)
        for value in operation.node.outputs:
            if self._padder.has_counted_content(value):
                self._sizes.append(value)
            else:
                redirect(value, as_sizes(self._padder, value))
        remove(operation.node)

    def _by_its_rule(self, operation: Operation) -> ir.Value | Sequence[ir.Value]:
        node = operation.node
        if node.op_type not in MAKE_COUNTS and (reason := why_no_kernel(node, self._failed_families)):
            raise NeedsTheHostError("the host controls its flow" if subgraphs(node) else reason)
        if node.op_type not in REWRITES:
            raise NeedsTheHostError("its kernel does not take padded tensors")
        return REWRITES[node.op_type](self._padder, operation)

    def _pad(self, rewrite: Callable[[Operation], ir.Value | Sequence[ir.Value]], operation: Operation) -> None:
        node, padder, start = operation.node, self._padder, len(self._added)
        made = rewrite(operation)
        pairs = zip(node.outputs, [made] if isinstance(made, ir.Value) else made, strict=True)
        twins = {value: padder.fit(twin, shape_of(value)) for value, twin in pairs if value.uses()}
        for each in self._added[start:]:
            is_work = each.graph is not None and facts(each.outputs[0]).content is None
            if is_work and (reason := why_no_kernel(each, self._failed_families) or self._budget.objection(each)):
                raise NeedsTheHostError(reason)
        self._needs += postponed(node, padder.taken)
        for value, twin in twins.items():
            if padder.is_counted(*shape_of(value)):
                padder.twins[value] = twin
            else:
                redirect(value, twin)
        remove(node)
