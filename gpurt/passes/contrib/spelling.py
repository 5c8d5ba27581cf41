"""The table of spellings, and the means of writing one."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from gpurt.graph.edit import insert
from gpurt.graph.facts import Operation

Operand: TypeAlias = ir.Value | np.ndarray | list[int] | None
Results: TypeAlias = ir.Value | list[ir.Value | None]


class Speller(Operation):
    """A node that is being replaced. Calling it adds a standard node before that one."""

    def __call__(self, op_type: str, *inputs: Operand, **attributes: Any) -> ir.Value:
        return self.several(op_type, 1, *inputs, **attributes)[0]

    def several(self, op_type: str, outputs: int, *inputs: Operand, **attributes: Any) -> list[ir.Value]:
        values = [np.array(each, np.int64) if isinstance(each, list) else each for each in inputs]
        return list(insert(self.node, op_type, values, outputs=outputs, **attributes).outputs)

    def optional(self, index: int) -> ir.Value | None:
        return self.value(index) if self.has(index) else None

    def plus(self, value: ir.Value, index: int) -> ir.Value:
        """Adds an input that may be absent."""
        return self("Add", value, self.value(index)) if self.has(index) else value

    def number(self, number: float, like: ir.Value) -> ir.Value:
        return self("CastLike", np.array(number, np.float32), like)

    def size(self, x: ir.Value, axis: int) -> ir.Value:
        return self("Gather", self("Shape", x), np.array(axis))

    def count_to(self, end: ir.Value) -> ir.Value:
        return self("Range", np.array(0), end, np.array(1))

    def refuse_options(self, *names: str) -> None:
        for name in names:
            if self.attribute(name):
                raise ValueError(f"its option {name} is not implemented")

    def refuse_inputs(self, *indices: int) -> None:
        for index in filter(self.has, indices):
            raise ValueError(f"its input {index} is not implemented")


Spelling: TypeAlias = Callable[[Speller], Results]
SPELLINGS: dict[tuple[str, str], Spelling] = {}


def spelling(*op_types: str, domain: str = "com.microsoft") -> Callable[[Spelling], Spelling]:
    def register(function: Spelling) -> Spelling:
        SPELLINGS.update({(domain, op_type): function for op_type in op_types})
        return function

    return register
