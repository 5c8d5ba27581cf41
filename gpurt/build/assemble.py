"""From a lowered model to its plan, and to the executor that runs it."""

from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import TypeAlias

from gpurt import trt
from gpurt.backends import cpu, cuda
from gpurt.backends.onnx_runtime import OnnxRuntimeExecutor
from gpurt.build import custom_ops, self_check
from gpurt.build.lower import beside_tensorrt
from gpurt.build.settings import Settings
from gpurt.build.stages import Built, Lowered, Planned
from gpurt.device import Device
from gpurt.graph.collector import no_full_collections
from gpurt.graph.faults import attempting
from gpurt.kernels_cuda.launch.site import Storage
from gpurt.passes.padding.pad_graph import padded
from gpurt.plan import report
from gpurt.plan.steps import Plan
from gpurt.plan.symbols import Sizes
from gpurt.runtime.cpu.executor import CpuExecutor
from gpurt.runtime.executors import Executor, GpuExecutor
from gpurt.runtime.loaded import make_binders
from gpurt.runtime.state.gpu import StatefulGpuExecutor
from gpurt.support.errors import Error
from gpurt.support.mapped import Spill

Planner: TypeAlias = Callable[[Lowered, Storage], Planned]


def make_plan(lowered: Lowered, storage: Storage | None = None) -> Plan:
    """It needs no GPU, and compiles nothing."""
    target = lowered.settings.target
    if target is None:
        return cpu.make_plan(lowered.graph)
    if lowered.settings.backend != "native":  # Engines are planned on the graph as it is.
        return cuda.make_plan(lowered.graph, target, storage)
    with attempting("pad the tensors whose sizes depend on data"):
        graph = padded(lowered.graph, target.failed_families)
    return cuda.make_plan(graph, target, storage)


def plan_model(lowered: Lowered, storage: Storage) -> Planned:
    """All the work of gpurt's own backend that needs no GPU, but for compiling."""
    with closing(Spill()) as spill:  # Or the graph's weights and their packed copies would all be in memory at once.
        plan = make_plan(lowered, replace(storage, set_aside=spill))
    preferred = _profiled_sizes(lowered, plan, "opt")
    return Planned(plan, make_binders(plan, preferred[0] if preferred else {}), dict(storage.weights))


def _profiled_sizes(lowered: Lowered, plan: Plan, bound: str) -> list[Sizes]:
    profiles = lowered.settings.profiles
    return [report.input_sizes(plan, {name: getattr(x, bound) for name, x in each.items()}) for each in profiles]


def expected_settings(settings: Settings) -> Settings:
    """While the GPU's self-check runs, those that will hold if it passes, as it nearly always does."""
    gpu = settings.gpu_to_check
    is_waiting = gpu is not None and settings.backend == "native" and not self_check.begin(gpu).done()
    return replace(settings, verdict=self_check.Verdict()) if is_waiting else settings


@no_full_collections()
def assemble(lowered: Lowered, storage: Storage | None = None, planner: Planner = plan_model) -> Built:
    """Models with one `storage` hold equal weights once. NumPy stands in for a GPU that is only described."""
    settings = lowered.settings
    if (hopeful := expected_settings(settings)) is not settings:  # Assembling runs no kernel, so it need not wait.
        with suppress(Error):  # A path that does not compile will fail the check too.
            built = _assemble(replace(lowered, settings=hopeful), storage, planner)
            if hopeful.target == settings.target:
                return replace(built, settings=settings, lowered=lowered)
            del built  # Its weights make room for the next one's.
    return _assemble(lowered, storage, planner)


def _assemble(lowered: Lowered, storage: Storage | None, planner: Planner) -> Built:
    settings, gpu, metadata = lowered.settings, lowered.settings.gpu, dict(lowered.model.metadata_props)
    built = partial(Built, settings, lowered.inputs, lowered.outputs, lowered.signature(), metadata)
    if settings.backend == "onnxruntime":
        return built(OnnxRuntimeExecutor(lowered.model, gpu, settings.threads, settings.fuses), None, None)
    storage = storage or Storage()
    if gpu is None:
        plan = planner(lowered, storage).plan if settings.device is None else cpu.make_plan(lowered.graph)
        return built(CpuExecutor(plan, settings.threads), lowered, plan)
    if settings.backend == "tensorrt":
        plan = make_plan(lowered, storage)
        return built(_with_tensorrt(lowered, plan, gpu, storage), lowered, plan)
    planned = planner(lowered, storage)
    plan, host_plan = planned.plan, partial(cpu.make_plan, lowered.graph)
    largest = _profiled_sizes(lowered, plan, "max")
    if settings.state is None:
        executor = GpuExecutor(plan, gpu, {}, *largest, host_plan=host_plan, binders=planned.binders)
    else:
        executor = StatefulGpuExecutor(plan, gpu, planned.binders)
    return built(executor, lowered, plan, planned.weights)


def build_engines(lowered: Lowered) -> trt.BuildReport:
    """Fills the cache with the engines that `assemble` will look for."""
    allows_tf32 = lowered.settings.precision_used == "tf32"
    return trt.build_engines(lowered.graph, lowered.settings.profiles, _options(lowered), allows_tf32=allows_tf32)


def _with_tensorrt(lowered: Lowered, plan: Plan, gpu: Device, storage: Storage) -> Executor:
    graph, target = lowered.graph, lowered.settings.target
    assert target is not None
    if (twin := beside_tensorrt(lowered)) is not None:
        plan = cuda.make_plan(twin, target, storage)
    native = GpuExecutor(plan, gpu, {}, host_plan=partial(cpu.make_plan, graph))
    return trt.make_executor(graph, gpu, target, lowered.settings.profiles, _options(lowered), native, storage)


def _options(lowered: Lowered) -> trt.TensorRtOptions:
    options = lowered.settings.tensorrt
    return replace(options, excluded_ops=options.excluded_ops | custom_ops.op_types())
