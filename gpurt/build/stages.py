"""A type for each stage of a build. Each step takes one and gives the next, so none can be skipped or repeated.

ModelFiles ─ read ─▶ Imported ─ lower ─▶ Lowered ─ plan ─▶ Planned ─ assemble ─▶ Built
                       Stored ─ lower ─▶ Lowered, with no rewrite

The cache holds a Stored and its Planned, so a warm load only assembles.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import onnx_ir as ir

from gpurt.build.settings import Settings
from gpurt.device.source import KernelSource
from gpurt.graph.facts import facts
from gpurt.passes.goal import Goal
from gpurt.plan.steps import Plan
from gpurt.plan.tensors import Buffer
from gpurt.runtime.executors import Executor
from gpurt.runtime.inputs import Signature
from gpurt.runtime.loaded import Binders, kernels_of
from gpurt.support.specs import Spec


@dataclass(frozen=True)
class ModelFiles:
    """A model on disk, not yet read."""

    program: Path
    parameters: str = ""  # Paddle's weights, if the user named their file.


@dataclass(frozen=True)
class Lowered:
    """A graph that has been through the passes. Only `lower` makes one."""

    model: ir.Model
    inputs: tuple[Spec, ...]
    outputs: tuple[Spec, ...]
    settings: Settings
    goal: Goal

    @property
    def graph(self) -> ir.Graph:
        return self.model.graph

    def signature(self) -> Signature:
        return Signature(self.inputs, [facts(value).shape for value in self.graph.inputs])


@dataclass(frozen=True)
class Stored:
    """A lowered graph, read back from the cache or from a pickle."""

    model: ir.Model
    inputs: tuple[Spec, ...]
    outputs: tuple[Spec, ...]


@dataclass(frozen=True)
class Planned:
    """A plan, and what the runtime works out from it before it meets a GPU."""

    plan: Plan
    binders: Binders
    weights: Mapping[bytes, Buffer] = field(default_factory=dict)  # As its `Storage` held them.

    @property
    def kernels(self) -> list[KernelSource]:
        return kernels_of(self.binders)


@dataclass(frozen=True)
class Built:
    """A model that is ready to run. ONNX Runtime holds its own copy of the weights, so it keeps no graph or plan."""

    settings: Settings
    inputs: tuple[Spec, ...]
    outputs: tuple[Spec, ...]
    signature: Signature
    metadata: Mapping[str, str]
    executor: Executor
    lowered: Lowered | None
    plan: Plan | None
    weights: Mapping[bytes, Buffer] = field(default_factory=dict)  # For a `Storage` that is to share them.
