"""Finds the inputs and outputs that are state, and takes the one branch of a merged decoder."""

import re
from collections.abc import Iterator, Mapping

import numpy as np
import onnx_ir as ir

from gpurt.graph.edit import captured, new_constant, redirect, subgraphs
from gpurt.graph.shapes.declared import declared_spec
from gpurt.graph.state import LAYOUT, Layout, Slot, StateRequest
from gpurt.support.errors import Error

# From an output's name to that of the input which it may feed.
_RENAMINGS = (
    *(("present", "past_key_values"), ("present", "past"), (r"^(new|next|out|output)[_.]", ""), (r"[_.]?out$", "")),
    *((r"^out(?=put|[_.])", "in"), (r"(?<=[_.])out$", "in"), (r"(?<=^state)N$|(?<=^[hc])n$", "")),
)
_NAMES_SHOWN = 8


def declare_state(graph: ir.Graph, request: StateRequest) -> None:
    inputs = {value.name or "": value for value in graph.inputs}
    outputs = {value.name or "": value for value in graph.outputs}
    feeds = _paired_by_name(inputs, outputs) if request.feeds is None else request.feeds
    slots = tuple(_slot(name, fed_by, inputs, outputs) for name, fed_by in feeds.items())
    held = [inputs[name] for name in feeds]
    switches = dict(_switches(graph, set(held)))
    for switch, reads_state in switches.items():
        is_true = reads_state == (request.later is None)
        redirect(switch, new_constant(np.full([1] * len(switch.shape or ()), is_true), switch.name))
    given = [value for value in graph.inputs if value not in held and value not in switches]
    shown = [value for name, value in outputs.items() if name not in feeds.values()]
    fed = [outputs[name] for name in feeds.values() if name is not None]
    graph.meta[LAYOUT] = Layout(
        tuple(map(declared_spec, given)),
        tuple(map(declared_spec, shown)),
        slots,
        bool(switches),
        carried_in=tuple(range(len(slots))),
        carried_out=tuple(index for index, slot in enumerate(slots) if slot.is_fed),
    )
    graph.inputs.clear()
    graph.inputs.extend([*given, *held])
    graph.outputs.clear()
    graph.outputs.extend([*shown, *fed])


def _listed(names: Mapping[str, object]) -> str:
    return ", ".join(map(repr, list(names)[:_NAMES_SHOWN])) + ", ..." * (len(names) > _NAMES_SHOWN)


def _paired_by_name(inputs: Mapping[str, ir.Value], outputs: Mapping[str, ir.Value]) -> dict[str, str | None]:
    """A past with no present, such as an encoder's keys, stays as it is given."""
    fed_by: dict[str, str] = {}
    for output in outputs:
        names = (re.sub(pattern, replacement, output) for pattern, replacement in _RENAMINGS)
        if name := next((name for name in names if name in inputs and name not in (output, "input")), None):
            fed_by.setdefault(name, output)
    if not fed_by:
        raise Error(
            f'state="auto" found no output that is named after an input. The inputs are {_listed(inputs)}, and the '
            f'outputs {_listed(outputs)}. Pair them yourself, as in state={{"input name": "output name"}}.'
        )
    return {name: fed_by.get(name) for name in inputs if name in fed_by or name.startswith("past_key_values")}


def _slot(name: str, fed_by: str | None, inputs: Mapping[str, ir.Value], outputs: Mapping[str, ir.Value]) -> Slot:
    if name not in inputs:
        raise Error(
            f"`state` names the input {name!r}, but the model's are {_listed(inputs)}. Give each input's name as a "
            "key, and its output's as the value."
        )
    if fed_by is not None and fed_by not in outputs:
        raise Error(f"`state` names the output {fed_by!r}, but the model's are {_listed(outputs)}. Use one of those.")
    spec = declared_spec(inputs[name])
    if spec.dtype is None or spec.dtype.kind in "OSUT" or spec.shape is None:
        raise Error(f"Expected state to be numbers of a known rank, but found {spec}. Feed that input yourself.")
    return Slot(spec, spec.dtype, fed_by is not None)


def _switches(graph: ir.Graph, held: set[ir.Value]) -> Iterator[tuple[ir.Value, bool]]:
    """The inputs that only choose between a branch that reads the state and one that does not, and how to read it."""
    for value in graph.inputs:
        users = value.consumers()
        if value not in held and users and all(user.op_type == "If" for user in users):
            reading = {name for user in users for name, body in subgraphs(user).items() if held & {*captured(body)}}
            if len(reading) == 1 and not any(user.graph is graph for each in held for user in each.consumers()):
                yield value, reading == {"then_branch"}
