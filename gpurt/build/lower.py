"""The only way from a source to a lowered model."""

import os
from dataclasses import replace
from typing import TypeAlias

import onnx_ir as ir

from gpurt.build import self_check
from gpurt.build.settings import HALF_TYPES, Settings
from gpurt.build.stages import Lowered, ModelFiles, Stored
from gpurt.frontends import Imported, locate, read_file
from gpurt.graph.collector import no_full_collections
from gpurt.graph.copying import copy_graph
from gpurt.graph.edit import walk
from gpurt.graph.shapes.declared import DeclaredSizes, declared_spec, inferred_spec
from gpurt.graph.shapes.inference import OPSET
from gpurt.graph.state import layout_of
from gpurt.passes import pipeline
from gpurt.passes.goal import Consumer, Goal
from gpurt.passes.running import AfterPass, run_passes
from gpurt.passes.simplify.fold_constants import UNFOLDED
from gpurt.support.notices import say_once

Source: TypeAlias = str | os.PathLike[str] | ModelFiles | Imported | Stored


@no_full_collections()
def lower(source: Source, settings: Settings, after_pass: AfterPass | None = None) -> Lowered:
    """Reads the source if it is a path, and runs the passes that the settings call for."""
    if (gpu := settings.gpu_to_check) is not None:
        self_check.begin(gpu)
    if isinstance(source, Stored):
        lowered = _reopen(source, settings)
    elif isinstance(source, Imported):
        lowered = _rewrite(source, settings, after_pass)
    else:
        files = source if isinstance(source, ModelFiles) else ModelFiles(locate(source))
        lowered = _rewrite(read_file(files.program, files.parameters), settings, after_pass)
    for profile in settings.profiles:
        lowered.signature().check_profile(profile)
    return lowered


def _rewrite(imported: Imported, settings: Settings, after_pass: AfterPass | None) -> Lowered:
    settings.check_against(imported.graph)
    inputs, outputs, goal = imported.inputs, imported.outputs, _goal(settings, imported.sizes)
    model = imported.take()
    run_passes(pipeline.PASSES, model.graph, goal, after_pass)
    if (layout := layout_of(model.graph)) is not None:
        declared = {spec.name: spec for spec in layout.inputs}
        inputs = tuple(declared.get(value.name or "") or declared_spec(value) for value in model.graph.inputs)
        outputs = (*layout.outputs, *(layout.slots[index].spec for index in layout.carried_out))
    if goal.consumer in pipeline.BACKENDS:
        outputs = tuple(map(inferred_spec, outputs, model.graph.outputs))
        _name_lost_layers(model.graph, settings)
    return Lowered(model, inputs, outputs, settings, goal)


def _name_lost_layers(graph: ir.Graph, settings: Settings) -> None:
    if settings.fp32_layers and (lost := settings.fp32_layers - {node.name for node in walk(graph)}):
        say_once(
            f"keep_fp32 names {sorted(lost)}, which were folded into other layers and take their precision. "
            "`gpurt inspect --layers` lists the layers that remain."
        )


def resume(stored: Stored, settings: Settings) -> Lowered:
    """For a graph from the cache of plans, which has all that the passes found, for these very settings."""
    _name_lost_layers(stored.model.graph, settings)
    return Lowered(stored.model, stored.inputs, stored.outputs, settings, _goal(settings, DeclaredSizes.EXACT))


def _reopen(stored: Stored, settings: Settings) -> Lowered:
    goal = _goal(settings, DeclaredSizes.EXACT)
    run_passes(pipeline.REOPEN, stored.model.graph, goal)
    return Lowered(stored.model, stored.inputs, stored.outputs, settings, goal)


def _goal(settings: Settings, sizes: DeclaredSizes) -> Goal:
    consumer = {
        "native": Consumer.NUMPY if settings.device is None else Consumer.KERNELS,
        "tensorrt": Consumer.TENSORRT,
        "onnxruntime": Consumer.ONNX if settings.calibration is None else Consumer.QUANTIZED_ONNX,
        "calibrator": Consumer.CALIBRATOR,
    }[settings.backend]
    precision = settings.precision_used
    half_type = HALF_TYPES.get("fp16" if precision == "int8" else precision)  # For the layers between quantised ones.
    return Goal(
        consumer,
        sizes,
        half_type,
        settings.fuses,
        settings.fp32_ops,
        settings.fp32_layers,
        settings.calibration,
        settings.state,
    )


def with_new_outputs(lowered: Lowered) -> Lowered:
    """For a tool that has given the graph further outputs, so as to watch its inner values."""
    run_passes(pipeline.FINISH, lowered.graph, lowered.goal)
    added = map(declared_spec, lowered.graph.outputs[len(lowered.outputs) :])
    return replace(lowered, outputs=(*lowered.outputs, *added))


def beside_tensorrt(lowered: Lowered) -> ir.Graph | None:
    """A copy of TensorRT's graph, with its Q/DQ layers as integer GEMMs for gpurt's kernels. None if it has none."""
    if not any(node.meta.get(UNFOLDED) for node in walk(lowered.graph)):
        return None
    twin = copy_graph(lowered.graph)
    twin.meta[OPSET] = lowered.graph.meta[OPSET]
    run_passes(pipeline.BESIDE_TENSORRT, twin, replace(lowered.goal, consumer=Consumer.KERNELS))
    return twin
