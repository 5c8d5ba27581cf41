"""The bodies of If, Loop and Scan, in the form in which those ops expect a graph."""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any


class Subgraph:
    """`outputs` has the type and shape of each result, which a loop of no turns needs."""

    def __init__(self, run: Callable[..., Sequence[Any]], outputs: Sequence[tuple[Any, Any]]) -> None:
        self._run = run
        known = [SimpleNamespace(dtype=dtype, shape=shape) for dtype, shape in outputs]
        self.graph = SimpleNamespace(outputs=[SimpleNamespace(dtype=None, shape=None, known=each) for each in known])

    def __call__(self, *inputs: Any) -> Sequence[Any]:
        return self._run(*inputs)


def facts(output: Any) -> Any:
    return output.known
