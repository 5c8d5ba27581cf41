"""A Paddle program, in the one form that both readers give.

Variables have names, and may be written more than once. Control flow is structured as in PIR: `if` and `while` own
blocks with arguments and results. A block may also read and write the variables around it, as in a ProgramDesc.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

import onnx_ir as ir

Dialect = Literal["desc", "pir"]
# A ProgramDesc names an op's operands and results. PIR numbers them.
Slots = dict[str | int, list[str]]


def as_name(name: object) -> str:
    """JSON may hold anything in a name's place, and protobuf gives bytes for a string that is not UTF-8."""
    if not isinstance(name, str):
        raise TypeError(f"the name {name!r} is not text")
    return name


@dataclass(frozen=True)
class Variable:
    """What the file declares. Sizes may be wrong, since Paddle itself never holds a model to them."""

    dtype: ir.DataType | None = None
    shape: tuple[int | None, ...] | None = None
    # For PIR's lists of tensors.
    length: int | None = None


@dataclass(eq=False)
class Operation:
    type: str
    inputs: Slots
    outputs: Slots
    attributes: dict[str, Any] = field(default_factory=dict)
    blocks: list["Block"] = field(default_factory=list)

    def reads(self) -> Iterator[str]:
        """Each read of a variable, by the op or within its blocks."""
        for names in self.inputs.values():
            yield from names
        for block in self.blocks:
            yield from block.reads()

    def writes(self) -> Iterator[str]:
        for names in self.outputs.values():
            yield from names
        for block in self.blocks:
            yield from block.writes()


@dataclass
class Block:
    operations: list[Operation] = field(default_factory=list)
    arguments: list[str] = field(default_factory=list)
    results: list[str] = field(default_factory=list)

    def walk(self) -> Iterator[Operation]:
        for operation in self.operations:
            yield operation
            for block in operation.blocks:
                yield from block.walk()

    def reads(self) -> Iterator[str]:
        for operation in self.operations:
            yield from operation.reads()
        yield from self.results

    def writes(self) -> Iterator[str]:
        for operation in self.operations:
            yield from operation.writes()


@dataclass
class Program:
    dialect: Dialect
    # PIR's format version, which also dates the kernels that the model was written for.
    version: int
    # Names the source in errors.
    label: str
    variables: dict[str, Variable]
    # Its arguments are the model's inputs. Its results are the outputs, which `outputs` names.
    main: Block
    outputs: list[str]
    # The variables with stored values, in the order of a combined file.
    parameters: list[str]
