"""Walk a block: bind each op's arguments, call its lowering, and record what its variables now hold."""

from collections import Counter
from dataclasses import dataclass

import onnx
from onnx_ir import Value

from gpurt.frontends.paddle.formats.program import Block, Operation, Program, Variable
from gpurt.frontends.paddle.lowering.builder import Builder, Unsupported, open_shape
from gpurt.frontends.paddle.lowering.registry import LOWERINGS
from gpurt.support.errors import Error

# Marks a value whose rank depends on the input's sizes, so that the declared rank must not stand in for it.
OPEN_RANK = "gpurt.open_rank"
# What a lowering raises when a file gives it operands or attributes that make no sense together.
_MALFORMED = (
    *(LookupError, ValueError, TypeError, AttributeError, ArithmeticError),
    *(onnx.shape_inference.InferenceError, onnx.checker.ValidationError),
)


@dataclass
class Scope:
    builder: Builder
    program: Program
    # How often the whole program reads each variable.
    reads: Counter[str]
    values: dict[str, Value | list[Value]]

    def child(self) -> "Scope":
        return Scope(self.builder, self.program, self.reads, dict(self.values))

    def declared(self, name: str) -> Variable:
        return self.program.variables.get(name, Variable())

    def tensor(self, name: str) -> Value:
        (value,) = self.tensors([name])
        return value

    def tensors(self, names: list[str]) -> list[Value]:
        found = []
        for name in names:
            if name not in self.values:
                raise Unsupported(f"reading {name!r}, which nothing computes in inference")
            value = self.values[name]
            found += value if isinstance(value, list) else [value]
        return found

    def run(self, block: Block) -> None:
        for operation in block.operations:
            first = next(operation.writes(), "")
            self.builder.prefix = f"{operation.type}{first}" if first.startswith("%") else first or operation.type
            where = f"{self.program.label}: Paddle op {operation.type!r}, which writes {first!r}"
            try:
                self._lower(operation)
            except Unsupported as error:
                raise Error(
                    f"{where}: gpurt does not support {error}. "
                    "Export the model without it, or convert the model with paddle2onnx."
                ) from error
            except _MALFORMED as error:
                raise Error(
                    f"{where}: expected operands and attributes that fit together, found: {error}. "
                    "Export the model again."
                ) from error

    def _lower(self, operation: Operation) -> None:
        lowering = LOWERINGS[self.program.dialect, operation.type]
        site = Site(self, operation)
        operands = {
            slot: self.tensors(names) for slot, names in operation.inputs.items() if slot not in lowering.ignored
        }
        operands = {slot: values for slot, values in operands.items() if values}
        arguments = lowering.bind(operands, operation.attributes)
        if lowering.takes_site:
            arguments["site"] = site
        returned = lowering.function(self.builder, **arguments)
        open_rank = any(value.meta.get(OPEN_RANK) for values in operands.values() for value in values)
        for index, result in enumerate(returned if isinstance(returned, tuple) else (returned,)):
            names = site.result_names(index)
            if isinstance(result, list) and index in operation.outputs:
                self.values[names[0]] = result
            elif names and result is not None:
                for name, value in zip(names, result if isinstance(result, list) else [result], strict=True):
                    self._assign(name, value, open_rank)

    def _assign(self, name: str, value: Value, open_rank: bool) -> None:
        if value.shape is None and open_rank:
            value.meta[OPEN_RANK] = True
        shape = self.declared(name).shape
        if value.shape is None and shape is not None and not value.meta.get(OPEN_RANK):
            value.shape = open_shape(len(shape))
        self.values[name] = value


@dataclass
class Site:
    """An op in its program, for the few lowerings that need more than its arguments."""

    scope: Scope
    operation: Operation

    @property
    def program(self) -> Program:
        return self.scope.program

    def result_names(self, index: int = 0) -> list[str]:
        outputs, named = self.operation.outputs, LOWERINGS[self.program.dialect, self.operation.type].results
        slots: list[str | int] = [index, *(named[index] if index < len(named) else ())]
        return next((outputs[slot] for slot in slots if slot in outputs), [])

    @property
    def declared_result(self) -> Variable:
        return self.scope.declared(self.result_names()[0])

    @property
    def declared_input(self) -> Variable:
        inputs = self.operation.inputs
        return self.scope.declared((inputs.get(0) or inputs["X"])[0])

    def is_read(self, result: int) -> bool:
        return any(self.scope.reads[name] for name in self.result_names(result))

    def result_may_have_any_rank(self) -> bool:
        """Whether the result reaches the model's outputs through ops that are indifferent to rank."""
        operations = self.program.main.operations
        if self.operation not in operations:
            return False
        reached = set(self.result_names())
        for later in operations[operations.index(self.operation) + 1 :]:
            if not reached.isdisjoint(later.reads()):
                if not LOWERINGS[self.program.dialect, later.type].any_rank:
                    return False
                reached.update(later.writes())
        return True
