"""The whole way from a source to a model that runs, through the cache of plans."""

import weakref

import onnx_ir as ir

from gpurt.build import custom_ops
from gpurt.build.assemble import assemble, expected_settings, plan_model
from gpurt.build.cache import PlanCache
from gpurt.build.lower import Source, lower, resume
from gpurt.build.settings import Settings
from gpurt.build.stages import Built, Lowered, ModelFiles, Planned
from gpurt.device import compiler
from gpurt.graph.collector import no_full_collections
from gpurt.graph.edit import drop_constants
from gpurt.kernels_cuda.launch.site import Storage


@no_full_collections()
def build(source: Source, settings: Settings, storage: Storage | None = None) -> Built:
    """The executor owns the graph's weights, and they are freed with it."""
    if isinstance(source, ModelFiles) and storage is None:
        planner = _CachedPlanner(source, settings)
        built = assemble(planner.lowered, planner=planner)
    else:
        built = assemble(lower(source, settings), storage)
    if built.lowered is not None:
        weakref.finalize(built.executor, drop_constants, built.lowered.graph).atexit = False
    return built


@no_full_collections()
def fill_cache(files: ModelFiles, settings: Settings) -> tuple[int, str]:
    """For the CPU or a described GPU. Gives the number of kernels, and the reason if the plan could not be kept."""
    planner = _CachedPlanner(files, settings)
    planned = planner(planner.lowered, Storage())
    if (target := settings.target) is not None:
        compiler.compile_kernels(planned.kernels, target.capability)
    return len(planned.kernels), planner.cache.obstacle


class _CachedPlanner:
    def __init__(self, files: ModelFiles, settings: Settings) -> None:
        expected = expected_settings(settings)
        self.cache = PlanCache(files, settings)
        self._planned = None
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
        if found is not None and lowered.settings.target == self._target:
            return found
        self.cache.keep(lowered, planned := plan_model(lowered, storage))
        return planned
