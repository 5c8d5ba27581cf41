"""The backend's two ways in: to run a model, and to build its engines ahead of time."""

import logging
import math
from collections.abc import Mapping, Sequence
from contextlib import nullcontext

import onnx_ir as ir

from gpurt.backends import cuda
from gpurt.backends.offload import Offload
from gpurt.device import Device, open_device
from gpurt.graph.dims import evaluate
from gpurt.kernels_cuda.launch.site import Storage, Target
from gpurt.runtime.executors import Executor, GpuExecutor
from gpurt.support.errors import Error
from gpurt.support.specs import Profile
from gpurt.trt import agreement
from gpurt.trt.engines import Built, EngineMaker
from gpurt.trt.executor import TensorRtExecutor
from gpurt.trt.library import EngineError, Library
from gpurt.trt.options import TensorRtOptions
from gpurt.trt.report import BuildReport
from gpurt.trt.runtime import LoadedEngine

_log = logging.getLogger("gpurt")


def build_engines(
    graph: ir.Graph, profiles: Sequence[Mapping[str, Profile]], options: TensorRtOptions, *, allows_tf32: bool = False
) -> BuildReport:
    """Fills the cache. TensorRT for RTX needs no GPU for this; full TensorRT builds for cuda:0."""
    library = Library()
    device = None if library.is_rtx else open_device(0)
    maker = EngineMaker(library, graph, profiles, options, device, allows_tf32)
    if maker.gap:
        raise Error(f"Engines cannot be built, because {maker.gap}. Give each open input a min, opt and max shape.")
    with nullcontext() if device is None else device.activate():
        report = maker.report(maker.make())
    for engine in report.engines:
        if engine.path is not None and not engine.path.is_file():
            raise Error(f"An engine could not be saved in {str(engine.path.parent)!r}. Choose a writable folder.")
    return report


def claims(
    graph: ir.Graph, profiles: Sequence[Mapping[str, Profile]]
) -> tuple[list[list[ir.Node]], dict[ir.Node, str]]:
    """The nodes of each engine that would be built, and why each other node is left out."""
    maker = EngineMaker(Library(), graph, profiles, TensorRtOptions(), None, False)
    return [list(subgraph.nodes) for subgraph in maker.claim()], maker.partition.reasons


def make_executor(
    graph: ir.Graph,
    device: Device,
    target: Target,
    profiles: Sequence[Mapping[str, Profile]],
    options: TensorRtOptions,
    native: GpuExecutor,
    storage: Storage | None = None,
) -> Executor:
    """Builds, loads and checks every engine now. `native` runs the same graph, and answers outside the profiles.

    With the `storage` that `native` was planned with, its weights are not uploaded again.
    """
    library, storage = Library(), storage or Storage()
    maker = EngineMaker(library, graph, profiles, options, device, target.allows_tf32)
    engines: dict[Built, LoadedEngine] = {}
    with device.activate():
        for built in maker.make():
            try:
                engines[built] = LoadedEngine(library, built, device)
            except EngineError as error:
                maker.fail(built.nodes, error)
    if engines:
        _drop_those_that_disagree(engines, maker, device, target, storage)
    mixed = None
    if engines:
        offloads = [_offload(built, engine, number) for number, (built, engine) in enumerate(engines.items(), 1)]
        plan = cuda.make_mixed_plan(graph, target, maker.order, offloads, storage)
        native.shrink()  # It may never be called, so it keeps only its weights.
        usable = [box.max for box in maker.narrowed if all(evaluate(each, box.max) for each in maker.conditions)]
        largest = max(usable, key=lambda sizes: math.prod(sizes.values()), default={})
        mixed = GpuExecutor(plan, device, maker.narrowed[0].opt, largest)
    _warn_of_losses(maker, has_engines=bool(engines))
    report = maker.report(list(engines))
    return TensorRtExecutor(
        graph, maker.boxes, maker.conditions, mixed, native, report, is_strict=options.strict_shapes
    )


def _drop_those_that_disagree(
    engines: dict[Built, LoadedEngine], maker: EngineMaker, device: Device, target: Target, storage: Storage
) -> None:
    reference = None
    for box in maker.narrowed:
        values = None
        for built, engine in list(engines.items()):
            try:
                reference = reference or agreement.Reference(maker, list(engines), device, target, storage)
                values = values or reference.values(box.opt)
                agreement.check(built, agreement.run_engine(built, engine, device, box.opt, values), values)
            except Error as error:
                maker.fail(built.nodes, error)
                del engines[built]
    for engine in engines.values():
        engine.save_compiled()


def _offload(built: Built, engine: LoadedEngine, number: int) -> Offload:
    inputs, size_inputs, outputs = (list(each.values()) for each in (built.inputs, built.size_inputs, built.outputs))
    return Offload(engine, built.nodes, inputs, size_inputs, outputs, f"TensorRT engine {number}")


def _warn_of_losses(maker: EngineMaker, *, has_engines: bool) -> None:
    if maker.gap:
        effect = "A TensorRT profile is not used" if maker.boxes else "The model runs on native kernels, not TensorRT"
        _log.warning("%s, because %s. Give each open input a min, opt and max shape.", effect, maker.gap)
    if maker.failures:
        count, first = len(maker.failures), maker.failures[0]
        _log.warning("%d TensorRT subgraph(s) went back to native kernels, the first because %s.", count, first)
    elif maker.boxes and not has_engines:
        _log.warning("No part of the model runs on TensorRT. explain() says why.")
