"""Runs a plan's steps in order, and lets go of each value after its last use."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import onnx_ir as ir

from gpurt.graph import limits
from gpurt.graph.dims import symbols_in
from gpurt.graph.facts import constant, facts, symbols_of
from gpurt.graph.faults import attempting, unforeseen
from gpurt.graph.shapes.arithmetic import compile_dims
from gpurt.graph.shapes.numbers import array_of
from gpurt.numpy_ops.registry import DATA_ERRORS, failure
from gpurt.plan.steps import HostStep, Plan, Segment, SizesStep, Step, Stretch, TrimStep, reads_of, writes_of
from gpurt.plan.symbols import Sizes, read_symbols
from gpurt.runtime.observer import CURRENT, Observer, from_environment
from gpurt.runtime.stopping import STOP
from gpurt.runtime.trimming import Trimmer
from gpurt.runtime.values import DeviceValue
from gpurt.support.errors import Error

if TYPE_CHECKING:
    from gpurt.runtime.context import Context

_Run: TypeAlias = Callable[[list[Any], Sizes, "Context | None"], Sequence[Any]]


class Interpreter:
    """Values live in a list, at positions given out at load. It holds no state of a call."""

    def __init__(self, plan: Plan) -> None:
        slots: dict[ir.Value | None, int] = {value: index for index, value in enumerate(plan.inputs)}
        last_use: dict[int, int] = {}
        for position, step in enumerate(plan.steps):
            for value in (*reads_of(step), *writes_of(step)):
                last_use[slots.setdefault(value, len(slots))] = position
        self._outputs = [slots.setdefault(value, len(slots)) for value in plan.outputs]
        self._constants = [constant(value) for value in slots][len(plan.inputs) :]
        dying: list[list[int]] = [[] for _ in plan.steps]
        for slot in last_use.keys() - set(self._outputs):
            dying[last_use[slot]].append(slot)

        def symbols(values: Sequence[ir.Value]) -> list[tuple[int, Any]]:
            found = [(slots[value], symbols_of(value)) for value in values] if plan.uses_symbols else []
            return [pair for pair in found if pair[1]]

        self._observer = from_environment()
        self._input_symbols = symbols(plan.inputs)
        self._steps = [
            (
                step,
                _prepare(step),
                [slots[value] for value in reads_of(step)],
                [slots[value] for value in writes_of(step)],
                symbols(writes_of(step)),
                dead,
            )
            for step, dead in zip(plan.steps, dying, strict=True)
        ]

    def is_observed(self) -> bool:
        return (CURRENT.get() or self._observer) is not None

    def run(self, inputs: Sequence[Any], sizes: Sizes, context: Context | None) -> list[Any]:
        values = [*inputs, *self._constants]
        for slot, symbols in self._input_symbols:
            read_symbols(symbols, values[slot], sizes)
        observer = CURRENT.get() or self._observer
        stop = STOP.get()
        for step, plain, reads, writes, defined, dead in self._steps:
            if stop is not None:
                stop()
            run = plain if observer is None else partial(_run_observed, observer, step, plain)
            for slot, result in zip(writes, run([values[slot] for slot in reads], sizes, context), strict=True):
                values[slot] = result
            result = None  # Or the last result would outlive its slot.
            for slot, symbols in defined:
                read_symbols(symbols, values[slot], sizes)
            for slot in dead:
                values[slot] = None
        return [values[slot] for slot in self._outputs]


def _prepare(step: Step) -> _Run:
    if isinstance(step, Segment):
        return partial(_run_segment, step)
    if isinstance(step, SizesStep):
        return _prepare_sizes(step.value)
    if isinstance(step, TrimStep):
        return Trimmer(step)
    if isinstance(step, Stretch):
        return lambda inputs, _sizes, _context: step.run(inputs)
    return _prepare_control_flow(step) if step.bodies else _prepare_op(step)


def _run_segment(segment: Segment, inputs: list[Any], sizes: Sizes, context: Context | None) -> Sequence[Any]:
    assert context is not None
    return context.run(segment, sizes, inputs)


def _run_observed(
    observer: Observer, step: Step, run: _Run, inputs: list[Any], sizes: Sizes, context: Context | None
) -> Sequence[Any]:
    if isinstance(step, Segment):
        assert context is not None
        return context.run(step, sizes, inputs, observer)
    if isinstance(step, HostStep) and step.node.op_type != "Identity":
        return observer.run_on_host(step, inputs, partial(run, inputs, sizes, context))
    return run(inputs, sizes, context)


def _prepare_sizes(value: ir.Value) -> _Run:
    known = facts(value)
    assert known.content is not None and known.dtype is not None
    dims, shape, dtype = list(known.content.ravel()), known.content.shape, known.dtype.name
    symbols = list(symbols_in(dims))
    compute = compile_dims(symbols, dims)

    def run(_inputs: list[Any], sizes: Sizes, _context: Context | None) -> Sequence[Any]:
        return [array_of(compute(*[sizes[symbol] for symbol in symbols]), dtype, shape)]

    return run


def _prepare_op(step: HostStep) -> _Run:
    with attempting("prepare the NumPy op"):
        function = step.bind({})
    reads_data = step.node.op_type != "Identity"

    def run(inputs: list[Any], _sizes: Sizes, context: Context | None) -> Sequence[Any]:
        if context is not None and reads_data:
            inputs = [np.asarray(each) if isinstance(each, DeviceValue) else each for each in inputs]
        return _call(step.node, function, inputs)

    return run


def _prepare_control_flow(step: HostStep) -> _Run:
    bodies = {name: (Interpreter(body.plan), len(body.captured)) for name, body in step.bodies.items()}

    def run(inputs: list[Any], sizes: Sizes, context: Context | None) -> Sequence[Any]:
        iterations = itertools.count(1)

        def run_body(interpreter: Interpreter, outer: list[Any], *arguments: Any) -> list[Any]:
            if next(iterations) > limits.MOST_TURNS:
                raise ValueError(f"it has not ended after {limits.MOST_TURNS:,} turns")
            return interpreter.run([*arguments, *outer], sizes, context)

        own = position = len(step.node.inputs)
        runners = {}
        for name, (interpreter, count) in bodies.items():
            runners[name] = partial(run_body, interpreter, inputs[position : position + count])
            position += count
        return _call(step.node, step.bind(runners), inputs[:own])

    return run


def _call(node: ir.Node, function: Callable[..., Sequence[Any]], inputs: list[Any]) -> Sequence[Any]:
    try:
        return function(*inputs)
    except DATA_ERRORS as error:
        raise failure(f"{node.op_type} node {node.name!r}", inputs, error) from error
    except Error:
        raise
    except Exception as error:
        raise unforeseen(f"run {node.op_type} node {node.name!r}", error) from error
