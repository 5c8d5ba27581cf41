"""Read a ProgramDesc, the protobuf format of Paddle 1 and 2."""

from typing import Any

from google.protobuf.message import DecodeError

from gpurt.frontends import wire
from gpurt.frontends.paddle.formats.branches import join_branches
from gpurt.frontends.paddle.formats.dtypes import DTYPES
from gpurt.frontends.paddle.formats.messages import ATTRIBUTE_FIELDS, ProgramDesc
from gpurt.frontends.paddle.formats.program import Block, Operation, Program, Slots, Variable, as_name
from gpurt.graph import limits
from gpurt.support.errors import Error

_TENSOR, _TENSOR_ARRAY = 7, 13
_VALUE_ATTRIBUTES = "values bool_values int32_values int64_values fp16_values fp32_values fp64_values"
_SCALAR_FIELDS = {1: "boolean", 2: "integer", 3: "real"}


def read_program_desc(content: memoryview, label: str) -> Program:
    wire.require_few_nodes(content, wire.PROGRAM_DESC, label)
    try:
        return _Reader(ProgramDesc.FromString(content), label).program()
    except (DecodeError, LookupError, ValueError, TypeError, RecursionError) as error:
        raise Error(
            f"{label}: expected a whole Paddle ProgramDesc, found one that is cut or damaged "
            f"({len(content):,} bytes; {error}). Download or export it again."
        ) from error


class _Reader:
    def __init__(self, message: Any, label: str) -> None:
        self._label = label
        self._unread = dict(enumerate(message.blocks))
        self._variables: dict[str, Variable] = {}
        self._parameters: set[str] = set()

    def program(self) -> Program:
        main = self._block(0, 0)
        feeds, fetches = (
            sorted((op for op in main.operations if op.type == kind), key=lambda op: op.attributes["col"])
            for kind in ("feed", "fetch")
        )
        main.operations = [op for op in main.operations if op.type not in ("feed", "fetch")]
        main.arguments = [op.outputs["Out"][0] for op in feeds]
        main.results = [op.inputs["X"][0] for op in fetches]
        return Program("desc", 0, self._label, self._variables, main, list(main.results), sorted(self._parameters))

    def _block(self, index: int, depth: int) -> Block:
        limits.require_at_most(limits.MOST_NESTING, depth, "levels of nested control flow", self._label)
        if index not in self._unread:
            raise ValueError(f"block {index} is missing or used twice")
        message = self._unread.pop(index)
        operations = []
        for variable in message.variables:
            kind, name = variable.type.kind, as_name(variable.name)
            if kind not in (_TENSOR, _TENSOR_ARRAY) or name in self._variables:
                continue
            tensor = variable.type.dense.tensor if kind == _TENSOR else variable.type.array.tensor
            shape = tuple(size if size >= 0 else None for size in tensor.dims)
            self._variables[name] = Variable(DTYPES.get(tensor.data_type), shape if kind == _TENSOR else None)
            if kind == _TENSOR_ARRAY:
                # Declaring an array is what makes it, empty.
                operations.append(Operation("create_array", {}, {"Out": [name]}, {"dtype": tensor.data_type}))
            elif variable.persistable:
                self._parameters.add(name)
        operations += [self._operation(op, depth) for op in message.ops]
        return Block(join_branches(operations))

    def _operation(self, message: Any, depth: int) -> Operation:
        inputs, outputs = _slots(message.inputs), _slots(message.outputs)
        attributes = {}
        for attribute in message.attributes:
            if attribute.name == "op_callstack":
                continue
            field = ATTRIBUTE_FIELDS[attribute.type]
            value = _plain(getattr(attribute, field))
            if field in ("variable", "variables"):
                inputs[as_name(attribute.name)] = [value] if field == "variable" else value
            else:
                attributes[as_name(attribute.name)] = value
        if message.type == "while":
            body = self._block(attributes["sub_block"], depth + 1)
            body.results = inputs["Condition"][:1]
            return Operation("while", {0: inputs["Condition"]}, {}, blocks=[body])
        if message.type in ("conditional_block", "conditional_block_infer") and attributes.get("is_scalar_condition"):
            branch = self._block(attributes["sub_block"], depth + 1)
            return Operation("if", {0: inputs["Cond"]}, {}, blocks=[branch, Block()])
        if message.type in ("assign_value", "set_value"):
            # The elements are in the attribute for their type, and the others are empty. PIR has only `values`.
            candidates = [attributes.pop(name, None) for name in _VALUE_ATTRIBUTES.split()]
            attributes["values"] = next(filter(None, candidates), [])
        if message.type == "write_to_array":
            inputs["Array"] = outputs["Out"]
        return Operation(as_name(message.type), inputs, outputs, attributes)


def _slots(messages: Any) -> Slots:
    return {as_name(slot.name): list(map(as_name, slot.variables)) for slot in messages if slot.variables}


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, int | float | str):
        return value
    if hasattr(value, "DESCRIPTOR"):
        return getattr(value, _SCALAR_FIELDS[value.type])
    return [_plain(item) for item in value]
