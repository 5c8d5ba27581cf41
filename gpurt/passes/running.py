"""What a pass is, and how a list of them runs."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeAlias

import onnx_ir as ir

from gpurt.graph.collector import no_full_collections
from gpurt.graph.faults import attempting
from gpurt.passes.goal import Consumer, Goal
from gpurt.passes.simplify.remove_unused import remove_unused

AfterPass: TypeAlias = Callable[[str, float, ir.Graph], None]  # It is told the pass's name, and its seconds.


@dataclass(frozen=True)
class Pass:
    rewrite: Callable[..., object]  # It takes the graph, then `options`, and changes the graph in place.
    consumers: Consumer
    when: Callable[[Goal], bool] = lambda _: True
    options: Callable[[Goal], tuple[object, ...]] = lambda _: ()
    sweeps: bool = True  # Whether the nodes that it leaves unused are removed after it.
    alias: str = ""  # For a rewrite that is in the list twice.

    @property
    def name(self) -> str:
        return self.alias or self.rewrite.__name__


@no_full_collections()
def run_passes(passes: Iterable[Pass], graph: ir.Graph, goal: Goal, after_pass: AfterPass | None = None) -> None:
    for each in passes:
        if goal.consumer in each.consumers and each.when(goal):
            start = time.perf_counter()
            with attempting(f"run the pass {each.name}"):
                each.rewrite(graph, *each.options(goal))
                if each.sweeps:
                    remove_unused(graph)
            if after_pass is not None:
                after_pass(each.name, time.perf_counter() - start, graph)
