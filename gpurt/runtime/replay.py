"""A call that is one stretch on arrays already on the GPU needs no interpreter once its size has a graph."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gpurt.graph.facts import symbols_of
from gpurt.plan.steps import Plan, Stretch
from gpurt.runtime.binding import Binder


@dataclass(frozen=True, slots=True)
class Replay:
    """Where the stretch's ends are among the call's."""

    binder: Binder
    inputs: Sequence[int]  # For each of the stretch's, the call's.
    outputs: Sequence[int]  # For each of the call's, the stretch's.
    sizes: Sequence[tuple[int, int]]  # For each of the binder's symbols, an input of the call and its axis.


def find_replay(plan: Plan, binders: Mapping[Stretch, Binder]) -> Replay | None:
    if len(plan.steps) != 1 or not isinstance(stretch := plan.steps[0], Stretch):
        return None
    binder = binders[stretch]
    given = {value: position for position, value in enumerate(plan.inputs)}
    made = {value: position for position, value in enumerate(stretch.outputs)}
    axes = {each: (given[value], each.index) for value in given for each in symbols_of(value) if not each.is_element}
    if stretch.inputs.keys() - given.keys() or set(plan.outputs) - made.keys() or set(binder.symbols) - axes.keys():
        return None
    return Replay(
        binder,
        [given[value] for value in stretch.inputs],
        [made[value] for value in plan.outputs],
        [axes[symbol] for symbol in binder.symbols],
    )
