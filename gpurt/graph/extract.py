"""Writes some nodes of an optimised graph as a standard ONNX model, for another library to run.

Every name in it is made up, so equal computations give equal bytes. Shape arithmetic is spelled anew from the
shapes of the model's own values wherever they suffice, so that its reader sees how the sizes are related.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper, numpy_helper

from gpurt.graph.dims import Atom, Dim, Expression, bounds
from gpurt.graph.facts import INT64, Operation, constant, facts
from gpurt.graph.shapes.inference import opset_of

_IR_VERSION = 10
# Writes a node as other ops. It is given the names of the node's inputs, and gives that of its one output.
Spelling: TypeAlias = Callable[["OnnxBuilder", Operation, Sequence[str]], str]


@dataclass(frozen=True)
class Extract:
    model: onnx.ModelProto
    inputs: dict[str, ir.Value]  # By their names in `model`.
    outputs: dict[str, ir.Value]
    origins: list[ir.Node]  # For each node of `model`, the one that it was written for.


def extract(
    nodes: Sequence[ir.Node], outputs: Sequence[ir.Value], spellings: Mapping[str, Spelling] | None = None
) -> Extract:
    """`nodes` are in running order, have no subgraphs, and their values have known types and ranks."""
    builder = OnnxBuilder()
    made = {value for node in nodes for value in node.outputs}
    for value in dict.fromkeys(value for node in nodes for value in node.inputs if value is not None):
        if value not in made and value.const_value is None and facts(value).content is None:
            builder.add_input(value)
    origins: list[ir.Node] = []
    for node in nodes:
        builder.write(node, (spellings or {}).get(node.op_type))
        origins += [node] * (len(builder.graph.node) - len(origins))
    named = {builder.name(value): value for value in outputs}
    builder.graph.output.extend(builder.declaration(name, value) for name, value in named.items())
    builder.model.opset_import.add(domain="", version=opset_of(nodes[0]))
    return Extract(builder.model, builder.inputs, named, origins)


class OnnxBuilder:
    def __init__(self) -> None:
        self.model = onnx.ModelProto(ir_version=_IR_VERSION)
        self.graph = self.model.graph
        self.graph.name = "extract"
        self.inputs: dict[str, ir.Value] = {}
        self._names: dict[ir.Value, str] = {}
        self._dim_names: dict[Dim, str] = {}
        self._axes: dict[Dim, tuple[str, int]] = {}  # An axis that has this size.
        self._sizes: dict[Dim, str] = {}  # A tensor of one int64 that holds this size.

    def op(self, op_type: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        name = f"n{len(self.graph.node)}"
        self.graph.node.append(helper.make_node(op_type, names, [f"{name}_0"], name, **attributes))
        return f"{name}_0"

    def cast(self, name: str, source: np.dtype, target: np.dtype) -> str:
        return name if source == target else self.op("Cast", name, to=int(ir.DataType.from_numpy(target)))

    def write(self, node: ir.Node, spelling: Spelling | None) -> None:
        operation = Operation(node)
        inputs = ["" if value is None else self.name(value) for value in node.inputs]
        if spelling is not None:
            self._define(node.outputs[0], spelling(self, operation, inputs))
            return
        while inputs and not inputs[-1]:
            inputs.pop()
        count = len(node.outputs)
        formal = onnx.defs.get_schema(node.op_type, opset_of(node)).outputs
        optional = onnx.defs.OpSchema.FormalParameterOption.Optional
        while 1 < count <= len(formal) and formal[count - 1].option == optional:
            if operation.needs_output(count - 1):
                break
            count -= 1
        name = f"n{len(self.graph.node)}"
        proto = self.graph.node.add(op_type=node.op_type, name=name, input=inputs)
        proto.attribute.extend(ir.serde.serialize_attribute(node.attributes[key]) for key in sorted(node.attributes))
        for index, value in enumerate(node.outputs[:count]):
            proto.output.append(f"{name}_{index}")
            self._define(value, proto.output[-1])

    def name(self, value: ir.Value) -> str:
        if value not in self._names:
            known = facts(value)
            if (array := constant(value)) is not None:
                self._names[value] = self._constant(array)
            elif known.content is not None and all(map(self._can_spell, known.content.ravel())):
                assert known.dtype is not None
                self._names[value] = self.cast(self._spell_content(known.content), INT64, known.dtype)
            else:
                self.add_input(value)
        return self._names[value]

    def add_input(self, value: ir.Value) -> None:
        name = f"x{len(self.inputs)}"
        self.inputs[name] = value
        self.graph.input.append(self.declaration(name, value))
        self._define(value, name)

    def declaration(self, name: str, value: ir.Value) -> onnx.ValueInfoProto:
        known = facts(value)
        assert known.dtype is not None and known.shape is not None
        sizes = [
            self._dim_names.setdefault(size, f"d{len(self._dim_names)}") if isinstance(size, Expression) else int(size)
            for size in known.shape
        ]
        return helper.make_tensor_value_info(name, int(ir.DataType.from_numpy(known.dtype)), sizes)

    def _define(self, value: ir.Value, name: str) -> None:
        self._names[value] = name
        for axis, size in enumerate(facts(value).shape or ()):
            self._axes.setdefault(size, (name, axis))

    def _constant(self, array: np.ndarray) -> str:
        name = f"c{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def _can_spell(self, dim: Dim) -> bool:
        if not isinstance(dim, Expression) or dim in self._axes:
            return True
        if (atom := dim.atom) is not None:
            return atom.kind not in ("symbol", "scaled") and all(map(self._can_spell, atom.arguments))
        return all(self._can_spell(atom.dim) for factors in dim.terms for atom in factors)

    def _spell_content(self, content: np.ndarray) -> str:
        parts = [self._spell(dim) for dim in content.ravel()]
        flat = parts[0] if len(parts) == 1 else self.op("Concat", *parts, axis=0)
        return flat if content.ndim == 1 else self.op("Reshape", flat, np.array(content.shape, INT64))

    def _spell(self, dim: Dim) -> str:
        if dim not in self._sizes:
            if not isinstance(dim, Expression):
                name = self._constant(np.array([dim], INT64))
            elif dim in self._axes:
                source, axis = self._axes[dim]
                name = self.op("Shape", source, start=axis, end=axis + 1)
            elif dim.atom is not None:
                name = self._spell_atom(dim.atom)
            else:
                terms = []
                for factors, coefficient in dim.terms.items():
                    parts: list[Dim] = [coefficient] if coefficient != 1 or not factors else []
                    parts += [atom.dim for atom in factors]
                    terms.append(self._fold("Mul", [self._spell(each) for each in parts]))
                name = self._fold("Add", terms)
            self._sizes[dim] = name
        return self._sizes[dim]

    def _spell_atom(self, atom: Atom) -> str:
        names = [self._spell(argument) for argument in atom.arguments]
        match atom.kind:
            case "floor_div" if all(bounds(argument)[0] >= 0 for argument in atom.arguments):
                return self.op("Div", *names)
            case "floor_div":  # Div rounds towards zero, so what it would drop is taken off first.
                return self.op("Div", self.op("Sub", names[0], self.op("Mod", *names)), names[1])
            case "less" | "equal":
                return self.op("Cast", self.op(atom.kind.title(), *names), to=int(ir.DataType.INT64))
            case "select":
                return self.op("Where", self.op("Equal", names[0], self._spell(0)), names[2], names[1])
            case "broadcast":
                return functools.reduce(lambda a, b: self.op("Where", self.op("Equal", a, self._spell(1)), b, a), names)
        return self.op(atom.kind.title(), *names)

    def _fold(self, op_type: str, names: Sequence[str]) -> str:
        return functools.reduce(lambda a, b: self.op(op_type, a, b), names)
