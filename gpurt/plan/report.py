"""Facts about a plan, for `explain()`, tests and the benchmark."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from gpurt.graph.counts import WAITS_BECAUSE
from gpurt.graph.facts import symbols_of
from gpurt.plan.steps import EngineCall, HostStep, Plan, Segment, TrimStep
from gpurt.plan.symbols import Sizes


def fallbacks(plan: Plan) -> list[HostStep]:
    """The steps of a GPU's plan that compute on the host, shape arithmetic and control flow aside."""
    return [step for step in plan.walk() if isinstance(step, HostStep) and step.reason]


def input_sizes(plan: Plan, shapes: Mapping[str, Sequence[int]]) -> Sizes:
    return {
        symbol: shapes[value.name][symbol.index]
        for value in plan.inputs
        if value.name is not None and value.name in shapes
        for symbol in symbols_of(value)
        if not symbol.is_element
    }


def _counted(counts: Counter[str]) -> list[str]:
    return [f"  {count:5d} x {name}" for name, count in counts.most_common()]


def describe_steps(plan: Plan) -> Iterator[str]:
    """One line for each step down to the host, and a count of each kind of kernel or NumPy op between them."""
    quiet: Counter[str] = Counter()
    for step in (*plan.steps, None):
        if isinstance(step, HostStep) and not step.reason and not step.bodies:
            quiet[step.node.op_type] += step.node.op_type != "Identity"
            continue
        if quiet := +quiet:
            yield "NumPy, for shape arithmetic:" if plan.uses_symbols else "NumPy:"
            yield from _counted(quiet)
            quiet = Counter()
        if isinstance(step, Segment) and step.engine_calls:
            joined = all(call.engine.joins_graphs for call in step.engine_calls)
            yield f"Engines and CUDA kernels, {len(step.nodes)} ops{', replayed as one graph' * joined}:"
            work = [each for each in step.work if isinstance(each, EngineCall) or not each.is_alternative]
            yield from _counted(Counter(each.label for each in work))
        elif isinstance(step, Segment) and step.launches:
            yield f"CUDA kernels, {len(step.nodes)} ops, replayed as one graph:"
            yield from _counted(Counter(launch.label for launch in step.launches if not launch.is_alternative))
        elif isinstance(step, TrimStep) and step.counts:
            then = f"because {step.reason}" if step.reason else "and then trims the outputs"
            yield f"The host waits for sizes that depend on the data, {then}."
        elif isinstance(step, HostStep):
            why = f"because {step.reason}" if step.reason else "as control flow"
            if step.bodies and WAITS_BECAUSE in step.node.meta:
                why += f", because {step.node.meta[WAITS_BECAUSE]}"
            yield f"NumPy runs {step.node.op_type} node {step.node.name!r} on the host, {why}."
            for name, body in step.bodies.items():
                yield f"  {name}:"
                yield from (f"    {line}" for line in describe_steps(body.plan))
