"""Writes a plan's steps as one straight-line function. Variables are numbered, never named after the model's."""

import itertools
from collections.abc import Iterable

import numpy as np
import onnx_ir as ir

from gpurt.graph.dims import Symbol, product
from gpurt.graph.facts import constant, facts, symbols_of
from gpurt.graph.shapes.arithmetic import Arithmetic
from gpurt.numpy_ops.nodes import decode_attribute, type_and_shape
from gpurt.plan.steps import Body, HostStep, Plan, Segment, SizesStep, Step, TrimStep, reads_of, writes_of
from gpurt.tools.export.codegen.literals import indented, literal, tuple_of
from gpurt.tools.export.codegen.operators import Operators
from gpurt.tools.export.codegen.segments import Segments
from gpurt.tools.export.codegen.weights import Weights


class Forward:
    def __init__(self, weights: Weights, segments: Segments, operators: Operators) -> None:
        self._weights, self._segments, self._operators = weights, segments, operators
        self._names: dict[ir.Value | None, str] = {None: "None"}
        self._symbols: dict[Symbol, str] = {}
        self._serials = itertools.count()

    def function(self, name: str, plan: Plan, leading: Iterable[str] = (), captured: int = 0) -> list[str]:
        """A body's plan ends its inputs with `captured` outer values, which a nested function simply sees."""
        inputs = plan.inputs[: len(plan.inputs) - captured]
        signature = f"def {name}({', '.join([*leading, *map(self._define, inputs)])}):"
        lines = self._read_symbols(plan, inputs)
        made = {value for step in plan.steps for value in writes_of(step)} - set(plan.outputs)
        last_use: dict[ir.Value | None, Step] = {
            value: step for step in plan.steps for value in (*reads_of(step), *writes_of(step)) if value in made
        }
        for step in plan.steps:
            lines += self._step(step) + self._read_symbols(plan, writes_of(step))
            dead = [
                value for value in dict.fromkeys([*reads_of(step), *writes_of(step)]) if last_use.get(value) is step
            ]
            if dead:
                lines.append(f"del {', '.join(map(self._name, dead))}")
        lines.append(f"return [{', '.join(map(self._name, plan.outputs))}]")
        return [signature, *indented(lines)]

    def _define(self, value: ir.Value) -> str:
        self._names[value] = f"v{next(self._serials)}"
        return self._names[value]

    def _name(self, value: ir.Value | None) -> str:
        if value not in self._names:
            array = constant(value)
            self._names[value] = "None" if array is None else self._weights.expression(array)
        return self._names[value]

    def _read_symbols(self, plan: Plan, values: Iterable[ir.Value]) -> list[str]:
        lines = []
        for value in values if plan.uses_symbols else ():
            for symbol in sorted(symbols_of(value), key=lambda each: each.serial):
                name = self._symbols.setdefault(symbol, f"s{len(self._symbols)}")
                form = "{} = int({}.flat[{:d}])" if symbol.is_element else "{} = {}.shape[{:d}]"
                lines.append(form.format(name, self._name(value), symbol.index))
        return lines

    def _step(self, step: Step) -> list[str]:
        if isinstance(step, Segment):
            return [self._segment(step)]
        if isinstance(step, TrimStep):
            return self._trim(step)
        if isinstance(step, SizesStep):
            return self._sizes(step)
        assert isinstance(step, HostStep)
        return self._op(step)

    def _segment(self, segment: Segment) -> str:
        function, symbols = self._segments.add(segment)
        sizes = tuple_of(self._symbols[symbol] for symbol in symbols)
        call = f"gpu.run({', '.join([f'launches.{function}', sizes, *map(self._name, segment.inputs)])})"
        return f"{tuple_of(map(self._define, segment.outputs))} = {call}" if segment.outputs else call

    def _sizes(self, step: SizesStep) -> list[str]:
        known = facts(step.value)
        assert known.content is not None and known.dtype is not None
        lines: list[str] = []
        numbers = tuple_of(map(Arithmetic(self._symbols, lines), known.content.ravel()))
        call = f"array_of({numbers}, {known.dtype.name!r}, {literal(known.content.shape)})"
        return [*lines, f"{self._define(step.value)} = {call}"]

    def _trim(self, step: TrimStep) -> list[str]:
        counts, *vectors = map(self._name, step.node.inputs)
        names = [self._symbols.setdefault(symbol, f"s{len(self._symbols)}") for symbol in step.counts]
        lines = [f"{tuple_of(names)} = {counts}.tolist()"] if names else []
        number = Arithmetic(self._symbols, lines)
        for need in step.requirements:
            message = f"{need.node.op_type} node {need.node.name!r} needs {need.need}"
            lines.append(f"gpu.require({number(need.holds)}, {literal(message)})")
        for value, vector, shape in zip(step.node.outputs, vectors, step.shapes, strict=True):
            size, sizes = number(product(shape)), tuple_of(map(number, shape))
            lines.append(f"{self._define(value)} = {vector}[:{size}].reshape({sizes})")
        return lines

    def _op(self, step: HostStep) -> list[str]:
        node = step.node
        function = self._operators.add(node)  # From here on the attributes are known to be its parameters.
        lines: list[str] = []
        arguments = list(map(self._name, node.inputs))
        for key, attribute in node.attributes.items():
            if key in step.bodies:
                text = self._body(f"{key}_{next(self._serials)}", step.bodies[key], lines)
            elif attribute.type == ir.AttributeType.TYPE_PROTO:  # Only type inference reads it.
                continue
            else:
                value = decode_attribute(attribute)
                text = self._weights.expression(value) if isinstance(value, np.ndarray) else literal(value)
            arguments.append(f"{key}={text}")
        if len(node.outputs) != 1:
            arguments.append(f"outputs={len(node.outputs)}")
        results = ", ".join(map(self._define, node.outputs))
        lines.append(f"{results} = {function}({', '.join(arguments)})")
        for value in node.outputs if node.op_type in self._operators.custom else ():
            if facts(value).shape is not None:
                name, promised = node.op_type.removeprefix("custom::"), literal(type_and_shape(value))
                lines.append(f"custom_ops.check_result({name!r}, {self._name(value)}, *{promised})")
        return lines

    def _body(self, name: str, body: Body, lines: list[str]) -> str:
        lines += self.function(name, body.plan, captured=len(body.captured))
        return f"Subgraph({name}, {literal(list(map(type_and_shape, body.plan.outputs)))})"
