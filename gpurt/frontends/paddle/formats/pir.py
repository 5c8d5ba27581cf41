"""Read PIR, the JSON format of Paddle 3."""

import json
from typing import Any

from gpurt.frontends.paddle.formats.dtypes import DTYPES
from gpurt.frontends.paddle.formats.program import Block, Operation, Program, Slots, Variable, as_name
from gpurt.graph import limits
from gpurt.support.errors import Error

# Versions up to this one differ only in the widths of numbers, and in attributes that the lowerings know.
NEWEST_VERSION = 4
# Builtin ops, Paddle's ops and control flow. An op of another dialect keeps its prefix, and so is unknown.
_DIALECTS = ("0", "1", "2")
# A trailing underscore marks an op that overwrites its first operand. These are the exceptions.
_OVERWRITTEN_OPERAND = {
    "array_pop": 0,
    "assign_out_": 1,
    "batch_norm_": None,
    "sync_batch_norm_": None,
    "share_data_": None,
}
# Ops with any number of operands, and the place where those start.
_VARIADIC = {"combine": 0, "while": 1}
# Builtin ops on lists, which share their names with Paddle's ops on tensors.
_RENAMED = {"0.split": "builtin_split", "0.slice": "builtin_slice"}
_NON_FINITE = {"NaN": "nan", "INF": "inf", "-INF": "-inf"}


def read_pir(content: memoryview, label: str) -> Program:
    try:
        data = bytes(content)
        text = data.decode(json.detect_encoding(data))
        # Each op has one list of outputs. They are counted first, because parsed JSON takes many times its bytes.
        limits.require_at_most(limits.MOST_NODES, text.count('"O"'), "nodes", label)
        document = json.loads(text)
        header = document["base_code"]
        if header["magic"] != "pir" or header["version"] not in range(NEWEST_VERSION + 1):
            raise Error(
                f"{label}: expected PIR of version {NEWEST_VERSION} or earlier, found {header['magic']!r} of version "
                f"{header['version']!r}. Upgrade gpurt, or export the model with Paddle 3.3."
            )
        return _Reader(label).program(document["program"], header["version"])
    except (LookupError, ValueError, TypeError, AttributeError, RecursionError) as error:
        raise Error(
            f"{label}: expected a whole Paddle PIR program, found one that is cut or damaged "
            f"({len(content):,} bytes; {type(error).__name__}: {error}). Download or export it again."
        ) from error


class _Reader:
    def __init__(self, label: str) -> None:
        self._label = label
        self._names: dict[int, str] = {}
        self._variables: dict[str, Variable] = {}
        self._parameters: set[str] = set()
        self._inputs: list[str] = []
        self._fetches: list[tuple[int, str, str]] = []

    def program(self, node: Any, version: int) -> Program:
        main = self._block(node["regions"][0]["blocks"][0], 0)
        fetches = sorted(self._fetches)
        main.arguments, main.results = self._inputs, [variable for _, _, variable in fetches]
        outputs = [name for _, name, _ in fetches]
        return Program("pir", version, self._label, self._variables, main, outputs, sorted(self._parameters))

    def _block(self, node: Any, depth: int) -> Block:
        limits.require_at_most(limits.MOST_NESTING, depth, "levels of nested control flow", self._label)
        block = Block(arguments=[self._define(argument) for argument in node["args"]])
        for op in node["ops"]:
            if op["#"] == "p":
                self._parameter(op, block)
                continue
            dialect, _, name = op["#"].partition(".")
            kind = _RENAMED.get(op["#"], name if dialect in _DIALECTS else op["#"])
            attributes = {item["N"]: _attribute(item["AT"]) for item in op.get("A", ())}
            inputs: Slots = {index: [self._names[item["%"]]] for index, item in enumerate(op["I"]) if item["%"]}
            if kind in ("data", "feed"):
                self._inputs.append(self._define(op["O"][0], attributes["name"]))
            elif kind == "fetch":
                self._fetches.append((attributes["col"], as_name(attributes["name"]), inputs[0][0]))
            elif kind == "yield":
                block.results = [self._names[item["%"]] for item in op["I"]]
            else:
                block.operations.append(self._operation(kind, inputs, attributes, op, depth))
        return block

    def _parameter(self, op: Any, block: Block) -> None:
        name = self._define(op["O"], op["A"][3])
        # Only an RNN's dropout state has no record, and inference never reads it.
        if "OA" not in op or op["OA"][0]:
            self._parameters.add(name)
        else:
            block.operations.append(Operation("unstored_parameter", {}, {0: [name]}))

    def _operation(self, kind: str, inputs: Slots, attributes: dict[str, Any], op: Any, depth: int) -> Operation:
        blocks = [self._block(block, depth + 1) for region in op.get("regions", ()) for block in region["blocks"]]
        outputs: Slots = {index: [self._define(item)] for index, item in enumerate(op["O"]) if item["%"]}
        overwritten = _OVERWRITTEN_OPERAND.get(kind, 0 if kind.endswith("_") else None)
        if overwritten is not None and overwritten in inputs and 0 in outputs:
            # Later ops may name either the result or the operand, and must see the new value.
            outputs[0] = inputs[overwritten]
            self._names[op["O"][0]["%"]] = outputs[0][0]
        if kind in _VARIADIC:
            listed = [inputs.pop(index)[0] for index in range(_VARIADIC[kind], len(op["I"]))]
            inputs["elements"] = listed
        return Operation(kind.rstrip("_"), inputs, outputs, attributes, blocks)

    def _define(self, node: Any, name: str | None = None) -> str:
        identifier = node["%"] if "%" in node else node["#"]
        name = self._names[identifier] = as_name(name or f"%{identifier}")
        self._variables[name] = _variable(node["TT"])
        return name


def _variable(node: Any) -> Variable:
    kind = node["#"].partition(".")[2]
    if kind == "t_vec":
        return Variable(length=len(node["D"]))
    if kind != "t_dtensor":
        return Variable()
    element, sizes = node["D"][:2]
    if not all(type(size) is int and size < 2**63 for size in sizes):
        raise ValueError(f"the sizes {sizes!r} are not 64-bit integers")
    return Variable(DTYPES.get(element["#"].partition(".")[2]), tuple(size if size >= 0 else None for size in sizes))


def _attribute(node: Any) -> Any:
    kind = node["#"].partition(".")[2]
    if "VD" in node:
        return float(_NON_FINITE[node["VD"]])
    if kind == "a_array":
        return [_attribute(item) for item in node["D"]]
    if kind == "a_scalar":
        return node["D"][1]
    return node.get("D")
