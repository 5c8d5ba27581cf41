"""From a lowered model to its plan, and to the executor that runs it."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from operator import attrgetter

from gpurt import trt
from gpurt.backends import cpu, cuda
from gpurt.backends.onnx_runtime import OnnxRuntimeExecutor
from gpurt.build import custom_ops, self_check
from gpurt.build.lower import beside_tensorrt
from gpurt.build.stages import Built, Lowered
from gpurt.device import Device
from gpurt.graph.collector import no_full_collections
from gpurt.kernels_cuda.launch.site import Storage
from gpurt.plan import report
from gpurt.plan.steps import Plan
from gpurt.runtime.executors import CpuExecutor, Executor, GpuExecutor
from gpurt.support.errors import Error


def make_plan(lowered: Lowered, storage: Storage | None = None) -> Plan:
    """It needs no GPU, and compiles nothing."""
    target = lowered.settings.target
    return cpu.make_plan(lowered.graph) if target is None else cuda.make_plan(lowered.graph, target, storage)


@no_full_collections()
def assemble(lowered: Lowered, storage: Storage | None = None) -> Built:
    """Models with one `storage` hold equal weights once. NumPy stands in for a GPU that is only described."""
    settings, gpu = lowered.settings, lowered.settings.gpu_to_check
    if gpu is not None and settings.backend == "native" and not self_check.begin(gpu).done():
        # The check nearly always passes, and assembling runs no kernel, so it need not wait.
        hopeful = replace(settings, verdict=self_check.Verdict())
        with suppress(Error):  # A path that does not compile will fail the check too.
            built = _assemble(replace(lowered, settings=hopeful), storage)
            if hopeful.target == settings.target:
                return replace(built, settings=settings, lowered=lowered)
            del built  # Its weights make room for the next one's.
    return _assemble(lowered, storage)


def _assemble(lowered: Lowered, storage: Storage | None) -> Built:
    settings, gpu = lowered.settings, lowered.settings.gpu
    built = partial(Built, settings, lowered.inputs, lowered.outputs, lowered.signature())
    if settings.backend == "onnxruntime":
        return built(OnnxRuntimeExecutor(lowered.model, gpu, settings.threads, settings.fuses), None, None)
    if gpu is None:
        plan = cpu.make_plan(lowered.graph)
        return built(CpuExecutor(plan, settings.threads), lowered, plan)
    storage = storage or Storage()
    plan = make_plan(lowered, storage)
    if settings.backend == "tensorrt":
        return built(_with_tensorrt(lowered, plan, gpu, storage), lowered, plan)
    preferred, largest = (
        [report.input_sizes(plan, {name: pick(x) for name, x in each.items()}) for each in settings.profiles]
        for pick in (attrgetter("opt"), attrgetter("max"))
    )
    host_plan = partial(cpu.make_plan, lowered.graph)
    return built(
        GpuExecutor(plan, gpu, preferred[0] if preferred else {}, *largest, host_plan=host_plan), lowered, plan
    )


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
