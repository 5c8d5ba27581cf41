"""The whole way from a source to a model that runs, through the cache of plans."""

import weakref
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import onnx_ir as ir

from gpurt.build import custom_ops
from gpurt.build.assemble import Planner, assemble, expected_settings, plan_model
from gpurt.build.cache import PlanCache
from gpurt.build.lower import Source, lower, resume
from gpurt.build.settings import Settings
from gpurt.build.stages import Built, Lowered, ModelFiles, Planned
from gpurt.graph.collector import no_full_collections
from gpurt.graph.edit import drop_constants
from gpurt.kernels_cuda.launch.site import Storage
from gpurt.plan.tensors import Buffer


@no_full_collections()
def build(source: Source, settings: Settings, storage: Storage | None = None, beside: Built | None = None) -> Built:
    """The executor owns the graph's weights, and they are freed with it. It shares those that `beside` has too."""
    shared = {} if beside is None else beside.weights
    if isinstance(source, ModelFiles) and storage is None and settings.backend == "native":
        planner = CachedPlanner(source, settings)
        built = assemble(planner.lowered, planner=partial(_sharing, shared, planner))
    else:
        built = assemble(lower(source, settings), storage, partial(_sharing, shared, plan_model))
    if built.lowered is not None:
        weakref.finalize(built.executor, drop_constants, built.lowered.graph).atexit = False
    return built


def _sharing(weights: Mapping[bytes, Buffer], planner: Planner, lowered: Lowered, storage: Storage) -> Planned:
    """After the planner, so that the plan which it caches holds all its own weights."""
    planned = planner(lowered, storage)
    for digest in weights.keys() & planned.weights.keys():
        planned.weights[digest].data, planned.weights[digest].uploaded = None, weights[digest].uploaded
    return planned


class CachedPlanner:
    """Has a model's lowered graph, and gives its plan: both from the cache, or else made and kept."""

    def __init__(self, files: ModelFiles, settings: Settings) -> None:
        self.cache = PlanCache(files)
        self._planned = None
        expected = _pinned(expected_settings(settings))
        if (found := self.cache.find(expected)) is not None:
            self.lowered = resume(found[0], settings)
            self._planned, self._target = found[1], expected.target
        else:
            with self.cache.noting_files():
                self.lowered = lower(files, settings, self._look_for_custom_ops if custom_ops.op_types() else None)

    def _look_for_custom_ops(self, name: str, _seconds: float, graph: ir.Graph) -> None:
        """Before any is folded into the weights. What a user's function depends on cannot be known."""
        if name == "claim_custom_ops" and custom_ops.op_types() & {node.op_type for node in graph.all_nodes()}:
            self.cache.refuse("it uses a custom op")

    def __call__(self, lowered: Lowered, storage: Storage) -> Planned:
        found, self._planned = self._planned, None  # If the self-check fails it, its weights must make room.
        lowered = replace(lowered, settings=_pinned(lowered.settings))
        if found is not None and lowered.settings.target == self._target:
            return found
        self.cache.keep(lowered, planned := plan_model(lowered, storage))
        return planned


def _pinned(settings: Settings) -> Settings:
    """A GPU's target follows files that may change, and the key must name the very one that was planned for."""
    return replace(settings, device=settings.target)
