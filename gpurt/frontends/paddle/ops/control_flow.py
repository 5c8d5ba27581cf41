"""Branches, loops and tensor arrays."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType, Value

from gpurt.frontends.paddle.builder import Builder, Integers, Unsupported, dtype_of, open_shape, rank
from gpurt.frontends.paddle.registry import lowering
from gpurt.frontends.paddle.scope import Site


def _side_effects(site: Site) -> list[str]:
    """The variables that the op's blocks write, and that matter outside them."""
    operation, scope = site.operation, site.scope
    inner_reads = Counter(name for block in operation.blocks for name in block.reads())
    written = dict.fromkeys(name for block in operation.blocks for name in block.writes())
    results = {name for names in operation.outputs.values() for name in names}
    return [
        name
        for name in written
        if name not in results and (name in scope.values or scope.reads[name] > inner_reads[name])
    ]


def _placeholder(graph: Builder, dtype: DataType | None, count: int) -> Value:
    """Stands for a variable on a path that leaves it unset."""
    return graph.constant(np.zeros([0] * count), dtype or DataType.FLOAT)


def _rank_of(values: Sequence[Value]) -> int | None:
    ranks = {len(value.shape) for value in values if value.shape is not None}
    return ranks.pop() if len(ranks) == 1 else None


def _branch(graph: Builder, condition: Value, branches: Sequence[ir.Graph], results: list[list[Value]]) -> list[Value]:
    for branch, values in zip(branches, results, strict=True):
        graph.close(branch, values)
    if not results[0]:
        return []
    test = graph.scalar(condition, DataType.BOOL)
    outputs = graph.ops("If", len(results[0]), test, then_branch=branches[0], else_branch=branches[1])
    for output, *choices in zip(outputs, *results, strict=True):
        if choices[0].type != choices[1].type:
            raise Unsupported(f"branches that give different types, {choices[0].type} and {choices[1].type}")
        output.type, output.shape = choices[0].type, open_shape(_rank_of(choices))
    return outputs


@lowering("if")
def branch(graph: Builder, condition: Value, *, site: Site) -> tuple[Value, ...]:
    effects, prefix = _side_effects(site), graph.prefix
    branches, found = [], []
    for block in site.operation.blocks:
        scope = site.scope.child()
        branches.append(graph.subgraph())
        with graph.inside(branches[-1]):
            scope.run(block)
        graph.prefix = prefix
        found.append([scope.tensor(name) if name in scope.values else None for name in block.results + effects])
    results: list[list[Value]] = [[], []]
    for pair in zip(*found, strict=True):
        given = pair[0] or pair[1]
        filler = _placeholder(graph, given and given.dtype, (given and _rank_of([given])) or 0)
        for values, value in zip(results, pair, strict=True):
            values.append(value or filler)
    outputs = _branch(graph, condition, branches, results)
    count = len(outputs) - len(effects)
    site.scope.values.update(zip(effects, outputs[count:], strict=True))
    return tuple(outputs[:count])


@lowering("desc:select_input")
def select_input(graph: Builder, x: list[Value], mask: Value) -> Value:
    if len(x) != 2:
        raise Unsupported(f"a choice among {len(x)} values")
    return _branch(graph, mask, [graph.subgraph(), graph.subgraph()], [[x[1]], [x[0]]])[0]


@lowering("while")
def loop(graph: Builder, condition: Value, *, elements: list[Value] | None = None, site: Site) -> tuple[Value, ...]:
    (block,), outer, prefix = site.operation.blocks, site.scope, graph.prefix
    effects = _side_effects(site)
    initial = list(elements or ())
    for name in effects:
        declared = outer.declared(name)
        is_set = name in outer.values
        initial.append(outer.tensor(name) if is_set else _placeholder(graph, declared.dtype, len(declared.shape or ())))

    def argument(kind: ir.TypeProtocol | None, count: int | None) -> Value:
        # Sizes may change from one pass to the next.
        return Value(name=graph.unique(f"{prefix}/argument"), type=kind, shape=open_shape(count))

    carried = [argument(value.type, _rank_of([value])) for value in initial]
    counters = [argument(ir.TensorType(dtype), 0) for dtype in (DataType.INT64, DataType.BOOL)]
    body, scope = graph.subgraph(counters + carried), outer.child()
    scope.values.update(zip(block.arguments + effects, carried, strict=True))
    with graph.inside(body):
        scope.run(block)
        graph.prefix = prefix
        again, *results = scope.tensors(block.results + effects)
        graph.close(body, [graph.scalar(again, DataType.BOOL), *results])
    if not initial:
        return ()
    outputs = graph.ops("Loop", len(initial), None, graph.scalar(condition, DataType.BOOL), *initial, body=body)
    for output, inner, result in zip(outputs, carried, results, strict=True):
        if inner.type != result.type:
            raise Unsupported(f"a loop variable that changes from {inner.type} to {result.type}")
        output.type, output.shape = result.type, open_shape(_rank_of([result]))
        if _rank_of([inner, result]) is None:
            inner.shape = None
    count = len(outputs) - len(effects)
    outer.values.update(zip(effects, outputs[count:], strict=True))
    return tuple(outputs[:count])


@lowering("create_array")
def create_array(graph: Builder, *, dtype: DataType) -> Value:
    return graph.op("SequenceEmpty", dtype=int(dtype))


@lowering("desc:lod_array_length pir:array_length")
def array_length(graph: Builder, x: Value, *, site: Site) -> Value:
    return graph.reshape(graph.op("SequenceLength", x), [1] * len(site.declared_result.shape or ()))


@lowering("desc:read_from_array pir:array_read pir:slice_array_dense")
def array_read(graph: Builder, x: Value, i: Integers) -> Value:
    return graph.op("SequenceAt", x, graph.scalar(graph.integers(i), DataType.INT64))


@lowering("desc:write_to_array pir:array_write")
def array_write(graph: Builder, array: Value, x: Value, i: Value) -> Value:
    """Replace element i, or append when i is the length."""
    position = graph.scalar(i, DataType.INT64)
    producer = array.producer()
    if producer is not None and producer.op_type == "SequenceEmpty":
        array = graph.op("SequenceEmpty", dtype=int(dtype_of(x)))
        result = graph.op("SequenceInsert", array, x, position)
    else:
        replace, keep = graph.subgraph(), graph.subgraph()
        with graph.inside(replace):
            shorter = graph.op("SequenceErase", array, position)
        exists = graph.op("Less", position, graph.op("SequenceLength", array))
        (array,) = _branch(graph, exists, [replace, keep], [[shorter], [array]])
        result = graph.op("SequenceInsert", array, x, position)
    # An array's shape is that of its elements, which may differ in size.
    result.shape = open_shape(_rank_of([x]))
    return result


@lowering("desc:tensor_array_to_tensor pir:array_to_tensor")
def array_to_tensor(graph: Builder, x: Value, *, axis: int = 0, use_stack: bool = False) -> Value:
    result = graph.op("ConcatFromSequence", x, axis=axis, new_axis=int(use_stack))
    if x.shape is not None:
        result.shape = open_shape(rank(x) + use_stack)
    return result
