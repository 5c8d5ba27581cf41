"""A call that is one segment on arrays already on the GPU needs no interpreter."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gpurt.graph.dims import Symbol
from gpurt.graph.facts import symbols_of
from gpurt.plan.steps import Plan, Segment
from gpurt.plan.symbols import Sizes
from gpurt.runtime.binding import Binder


@dataclass(frozen=True, slots=True)
class Replay:
    """Where the segment's ends are among the call's."""

    binder: Binder
    inputs: Sequence[int]  # For each of the segment's, the call's.
    outputs: Sequence[int]  # For each of the call's, the segment's.
    sizes: Sequence[tuple[int, int]]  # For each of the binder's symbols, an input of the call and its axis.
    axes: Mapping[Symbol, tuple[int, int]]  # The same for all the plan's.
    all_copied: tuple[int, ...]  # A 0 for each of the segment's inputs, in place of an address where it stays.

    def all_sizes(self, inputs: Sequence[Any]) -> Sizes:
        return {symbol: inputs[position].shape[axis] for symbol, (position, axis) in self.axes.items()}


def find_replay(plan: Plan, binders: Mapping[Segment, Binder]) -> Replay | None:
    if len(plan.steps) != 1 or not isinstance(segment := plan.steps[0], Segment):
        return None
    binder = binders[segment]
    given = {value: position for position, value in enumerate(plan.inputs)}
    made = {value: position for position, value in enumerate(segment.outputs)}
    axes = {each: (given[value], each.index) for value in given for each in symbols_of(value) if not each.is_element}
    if segment.inputs.keys() - given.keys() or set(plan.outputs) - made.keys() or set(binder.symbols) - axes.keys():
        return None
    return Replay(
        binder,
        [given[value] for value in segment.inputs],
        [made[value] for value in plan.outputs],
        [axes[symbol] for symbol in binder.symbols],
        axes,
        (0,) * len(segment.inputs),
    )
