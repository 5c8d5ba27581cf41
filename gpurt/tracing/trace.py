"""The graph that a trace builds, and the sizes that it had to fix."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from gpurt.device import Device
from gpurt.graph.copying import copy_into
from gpurt.graph.dims import Dim, Symbol, evaluate, symbols_in
from gpurt.graph.edit import new_constant
from gpurt.graph.facts import INT64, Facts, facts
from gpurt.graph.shapes.inference import OPSET, declare, infer_node
from gpurt.support.errors import Error

FIRST_OPSET = 23
_LIBRARY_FOLDERS = (str(Path(__file__).parents[1]), str(Path(np.__file__).parent))


def users_line() -> str:
    frame = sys._getframe()
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_LIBRARY_FOLDERS):
        frame = frame.f_back
    return f"{Path(frame.f_code.co_filename).name}, line {frame.f_lineno}"


def refusal(what: str, remedy: str) -> Error:
    return Error(f"{users_line()}: {what}. {remedy}.")


class Trace:
    def __init__(self) -> None:
        self.graph = ir.Graph([], [], nodes=[], name="traced")
        self.graph.meta[OPSET] = FIRST_OPSET
        self.is_open = True
        self.fixed: dict[tuple[int, int], int] = {}  # By input and axis.
        self.gpu: Device | None = None  # That of a model which the function calls.
        self._examples: dict[Symbol, int] = {}

    def add_input(self, name: str, shape: Sequence[int], dtype: np.dtype) -> ir.Value:
        value = ir.Value(name=name, type=ir.TensorType(ir.DataType.from_numpy(dtype)))
        self.graph.inputs.append(value)
        symbols = [Symbol(f"{name}.shape[{axis}]", value, axis) for axis in range(len(shape))]
        self._examples.update(zip(symbols, shape, strict=True))
        declare(value, Facts(dtype, tuple(symbol.dim for symbol in symbols)))
        return value

    def add(
        self, op_type: str, inputs: Sequence[ir.Value | None], outputs: int = 1, /, **attributes: Any
    ) -> Sequence[ir.Value]:
        node = ir.node(op_type, inputs, attributes, num_outputs=outputs, name=users_line())
        self.graph.append(node)
        infer_node(node)
        return node.outputs

    def fix(self, size: Dim) -> int:
        """For a size that a kernel is compiled for, such as a window's. Another value means another trace."""
        symbols = symbols_in([size])
        if not symbols <= self._examples.keys():
            raise refusal("this size must be known before the function runs, but depends on data", "Give a fixed one")
        for symbol in symbols:
            position = [value is symbol.source for value in self.graph.inputs].index(True)
            self.fixed[position, symbol.index] = self._examples[symbol]
        return evaluate(size, self._examples)

    def inline(self, graph: ir.Graph, inputs: Sequence[ir.Value]) -> list[ir.Value]:
        """Adds a model's nodes. They count on the sizes that it declares, so each of those is checked first."""
        self.graph.meta[OPSET] = max(self.graph.meta[OPSET], graph.meta[OPSET])
        named: dict[Dim, ir.Value] = {}
        checked = []
        for value, declared in zip(inputs, graph.inputs, strict=True):
            for axis, size in enumerate(facts(declared).shape or ()):
                if isinstance(size, int) or size in named:
                    wanted = new_constant(np.array([size], INT64)) if isinstance(size, int) else named[size]
                    value = self.require_size(value, axis, wanted)
                else:
                    (named[size],) = self.add("Shape", [value], start=axis, end=axis + 1)
            checked.append(value)
        nodes, outputs = copy_into(self.graph, graph, checked)
        for node in nodes:
            infer_node(node)
        return outputs

    def require_size(self, value: ir.Value, axis: int, size: ir.Value) -> ir.Value:
        """A reshape that changes nothing, and fails unless the axis has this size."""
        before, after = self.add("Shape", [value], end=axis), self.add("Shape", [value], start=axis + 1)
        return self.add("Reshape", [value, *self.add("Concat", [*before, size, *after], axis=0)], allowzero=1)[0]
