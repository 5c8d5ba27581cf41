"""Branches, loops and tensor arrays."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType, Value

from gpurt.frontends.paddle.lowering.builder import Builder, Integers, Unsupported, dtype_of, known, open_shape, rank
from gpurt.frontends.paddle.lowering.registry import lowering
from gpurt.frontends.paddle.lowering.scope import OPEN_RANK, Site

# What Paddle's Python front end stores in a variable that the source had not yet assigned.
_UNASSIGNED = np.float32(1.77113e27)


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


def _is_unassigned(value: Value) -> bool:
    array = known(value)
    return array is not None and array.size == 1 and array.dtype.kind == "f" and np.float32(array.item()) == _UNASSIGNED


def _stand_in(graph: Builder, value: Value | None, like: Value | None) -> Value:
    """`value` if it is set, or else a placeholder with the type and rank of `like`."""
    if value is not None and not (like is not None and _is_unassigned(value)):
        return value
    if like is not None and isinstance(like.type, ir.SequenceType):
        return graph.op("SequenceEmpty", dtype=int(dtype_of(like)))
    return _placeholder(graph, None, 0) if like is None else _placeholder(graph, like.dtype, _rank_of([like]) or 0)


def _rank_of(values: Sequence[Value]) -> int | None:
    ranks = {len(value.shape) for value in values if value.shape is not None}
    return ranks.pop() if len(ranks) == 1 else None


def _branch(
    graph: Builder, condition: Value, branches: Sequence[ir.Graph], found: Sequence[Sequence[Value | None]]
) -> list[Value]:
    results = [
        [_stand_in(graph, value, other) for value, other in zip(own, others, strict=True)]
        for own, others in zip(found, reversed(found), strict=True)
    ]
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
    outputs = _branch(graph, condition, branches, found)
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
    body, scope = graph.loop_body(initial), outer.child()
    carried = body.inputs[2:]
    scope.values.update(zip(block.arguments + effects, carried, strict=True))
    with graph.inside(body):
        scope.run(block)
        graph.prefix = prefix
        again, *results = scope.tensors(block.results + effects)
        graph.close(body, [graph.scalar(again, DataType.BOOL), *results])
    if not initial:
        return ()
    for position, (inner, result) in enumerate(zip(carried, results, strict=True)):
        # A variable of the body's own starts as a filler, whose type is only Paddle's guess.
        start = initial[position]
        if not inner.uses() and (_is_unassigned(start) or start.type != result.type):
            initial[position] = _stand_in(graph, None, result)
            inner.type, inner.shape = result.type, open_shape(_rank_of([result]))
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
def create_array(graph: Builder, *, dtype: DataType | None, site: Site) -> Value:
    return graph.op("SequenceEmpty", dtype=int(_first_written_type(site) or dtype or DataType.FLOAT))


def _first_written_type(site: Site) -> DataType | None:
    """An array made from a Python list declares no type, or float32 whatever it will hold."""
    names = set(site.result_names())
    for operation in site.program.main.walk():
        inputs = operation.inputs
        if operation.type == "while":
            pairs = zip(inputs.get("elements", ()), operation.blocks[0].arguments, strict=True)
            names.update([inner for outer, inner in pairs if outer in names])
        elif operation.type in ("array_write", "write_to_array") and (inputs.get(0) or inputs["Array"])[0] in names:
            return site.scope.declared((inputs.get(1) or inputs["X"])[0]).dtype
    return None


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


@lowering("pir:array_pop")
def array_pop(graph: Builder, array: Value, *, index: int) -> tuple[Value, Value]:
    element = graph.op("SequenceAt", array, np.int64(index))
    # Paddle declares the element a scalar, whatever it is.
    element.meta[OPEN_RANK] = element.shape is None
    return graph.op("SequenceErase", array, np.int64(index)), element


@lowering("desc:tensor_array_to_tensor pir:array_to_tensor")
def array_to_tensor(graph: Builder, x: Value, *, axis: int = 0, use_stack: bool = False) -> Value:
    result = graph.op("ConcatFromSequence", x, axis=axis, new_axis=int(use_stack))
    if x.shape is not None:
        result.shape = open_shape(rank(x) + use_stack)
    return result
