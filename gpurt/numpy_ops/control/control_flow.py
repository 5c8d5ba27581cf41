"""If, Loop and Scan.

Carried values and the results of branches may live on a device, so they are passed along and never read.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..arguments import positive_axis, scalar
from ..registry import Subgraph, TypeAndShape, op


def _holds(condition: Any) -> bool:
    return bool(scalar(np.asarray(condition), "the condition"))


def _stack(items: Sequence[np.ndarray], declared: TypeAndShape, axis: int = 0) -> np.ndarray:
    """One value from each iteration. With no iterations, what is known of the body gives the type and the shape."""
    if items:
        return np.stack(items, axis)
    dtype, sizes = declared
    shape = [size or 0 for size in sizes or ()]
    shape.insert(0 if sizes is None else positive_axis(axis, len(shape) + 1), 0)
    return np.empty(shape, np.float32 if dtype is None else dtype)


@op("If")
def if_(condition: Any, *, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Any, ...]:
    return tuple((then_branch if _holds(condition) else else_branch).run())


@op("Loop")
def loop(trip_count: Any = None, condition: Any = None, *initial: Any, body: Subgraph) -> tuple[Any, ...]:
    limit = np.inf if trip_count is None else scalar(np.asarray(trip_count), "the trip count")
    declared = body.outputs[1 + len(initial) :]
    collected: list[list[np.ndarray]] = [[] for _ in declared]
    carried = list(initial)
    # Without a condition input the specification ignores the body's condition. Exporters and ONNX Runtime heed it.
    proceed = np.array(True) if condition is None else condition
    iteration = 0
    while iteration < limit and _holds(proceed):
        proceed, *results = body.run(np.array(iteration, np.int64), proceed, *carried)
        carried = results[: len(initial)]
        for items, value in zip(collected, results[len(initial) :], strict=True):
            items.append(np.asarray(value))
        iteration += 1
    return *carried, *map(_stack, collected, declared)


@op("Scan")
def scan(
    *inputs: Any,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> tuple[Any, ...]:
    states = len(inputs) - num_scan_inputs
    carried = inputs[:states]
    sources = []
    for index, value in enumerate(inputs[states:]):
        source = np.moveaxis(np.asarray(value), scan_input_axes[index] if scan_input_axes else 0, 0)
        sources.append(source[::-1] if scan_input_directions and scan_input_directions[index] else source)
    lengths = [len(source) for source in sources]
    if len(set(lengths)) != 1:
        raise ValueError(f"the scan inputs must have one length, but have {lengths}")

    declared = body.outputs[states:]
    collected: list[list[np.ndarray]] = [[] for _ in declared]
    for step in range(lengths[0]):
        results = tuple(body.run(*carried, *(source[step, ...] for source in sources)))
        carried = results[:states]
        for items, value in zip(collected, results[states:], strict=True):
            items.append(np.asarray(value))
    for items, backwards in zip(collected, scan_output_directions, strict=False):
        if backwards:
            items.reverse()
    return *carried, *map(_stack, collected, declared, scan_output_axes or [0] * len(declared))
