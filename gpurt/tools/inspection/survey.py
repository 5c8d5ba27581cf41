"""From a model file to plain data, which the text, the JSON and the page all show."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import onnx_ir as ir

from gpurt import numpy_ops
from gpurt.build.architectures import Architecture
from gpurt.build.assemble import make_plan
from gpurt.build.lower import lower
from gpurt.build.settings import Settings, device_for
from gpurt.frontends import read_model
from gpurt.graph.edit import walk
from gpurt.kernels_cuda.launch.site import PORTABLE_TARGET
from gpurt.passes.contrib import is_contrib
from gpurt.passes.fusion.unfused import Unfused, find_unfused
from gpurt.support.errors import Error
from gpurt.support.specs import Spec
from gpurt.tools.inspection.launches import LaunchRecord, LaunchSummary, list_launches
from gpurt.tools.inspection.layers import Layer, Placement, describe_layers, place
from gpurt.tools.inspection.passes import PassLog, PassRecord


@dataclass(frozen=True)
class Weights:
    tensors: int
    elements: int
    bytes: int


@dataclass
class Survey:
    source: str
    producer: str
    device: str
    backend: str
    precision: str
    inputs: list[Spec]
    outputs: list[Spec]
    ops: dict[str, int]  # As the file has them. A Paddle model's are those that it is lowered to.
    weights: dict[str, Weights]  # By element type.
    unsupported: dict[str, int] = field(default_factory=dict)  # How many nodes have each reason.
    problem: str | None = None  # Why it does not load.
    layers: list[Layer] = field(default_factory=list)
    unfused: list[Unfused] = field(default_factory=list)
    passes: list[PassRecord] = field(default_factory=list)  # These two are filled only on request.
    dump: list[str] = field(default_factory=list)
    launches: list[LaunchRecord] = field(default_factory=list)  # And these two only for a target.
    summary: LaunchSummary | None = None


@dataclass(frozen=True)
class Call:
    """The call whose launches are wanted."""

    architecture: Architecture
    shapes: Callable[[Sequence[Spec]], Mapping[str, Sequence[int]]]  # From the model's inputs.


def survey(
    source: str, device: str | Call, settings: Settings, *, lists_passes: bool = False, dump_after: str | None = None
) -> Survey:
    """`device` replaces that of the settings. If it is "cuda" and there is no GPU, the plan is for a typical one."""
    settings, where = _on(device, settings)
    imported = read_model(source)
    model, graph = imported.model, imported.graph
    settings.check_against(graph)
    ops = Counter(f"{node.domain}::{node.op_type}".removeprefix("::") for node in walk(graph))
    found = Survey(
        source,
        f"{model.producer_name or ''} {model.producer_version or ''}".strip(),
        where,
        settings.backend,
        settings.precision_used,
        list(imported.inputs),
        list(imported.outputs),
        dict(ops.most_common()),
        _weights(model),
    )
    shapes = device.shapes(found.inputs) if isinstance(device, Call) else {}
    log = PassLog(graph, lists_passes, dump_after)
    if settings.backend == "onnxruntime":  # It runs the file as it is.
        found.layers = describe_layers(graph, dict.fromkeys(walk(graph), Placement("onnxruntime")), found.outputs)
    try:
        lowered = lower(imported, replace(settings, profiles=()), log)  # A wrong shape is no fault of the model.
    except Error as error:
        graph = read_model(source).graph
        reasons = {node: None if is_contrib(node) else numpy_ops.unsupported(node) for node in walk(graph)}
        found.problem, found.unsupported = str(error), dict(Counter(filter(None, reasons.values())))
        places = {
            node: Placement("unsupported", why) if why else Placement("unplanned") for node, why in reasons.items()
        }
        found.layers = describe_layers(graph, places, found.outputs)
    else:
        log.require_dump()
        for profile in settings.profiles:
            lowered.signature().check_profile(profile)
        if settings.backend != "onnxruntime":
            lowered, allows_tf32 = replace(lowered, settings=settings), found.precision == "tf32"
            plan, found.unfused = make_plan(lowered), list(find_unfused(lowered.graph))
            found.layers = describe_layers(graph, place(lowered, plan), found.outputs, allows_tf32=allows_tf32)
            if isinstance(device, Call):
                lowered.signature().check_shapes([tuple(shapes[spec.name]) for spec in lowered.inputs])
                listed = list_launches(plan, shapes, device.architecture, allows_tf32=allows_tf32)
                found.launches, found.summary = listed
        found.outputs = list(lowered.outputs)
    found.passes, found.dump = log.records, log.dump
    return found


def _on(device: str | Call, settings: Settings) -> tuple[Settings, str]:
    if isinstance(device, Call):
        described = device.architecture
        return replace(settings, device=described.target), f"{described.name} (modelled on the {described.gpu})"
    try:
        gpu = device_for(device, settings.backend)
    except Error:
        if device not in ("auto", "cuda"):
            raise
        return replace(settings, device=PORTABLE_TARGET), "a GPU of compute capability 8.0 (none is usable here)"
    return replace(settings, device=gpu), "cpu" if gpu is None else f"cuda:{gpu.index} ({gpu.name})"


def _weights(model: ir.Model) -> dict[str, Weights]:
    """Some exporters store weights as Constant nodes."""
    tensors = [value.const_value for graph in model.graphs() for value in graph.initializers.values()]
    constants = (node.attributes.get("value") for node in walk(model.graph) if node.op_type == "Constant")
    tensors += [each.value for each in constants if each is not None and each.type == ir.AttributeType.TENSOR]
    by_type: dict[str, list[ir.TensorProtocol]] = {}
    for tensor in tensors:
        if tensor is not None and tensor.dtype != ir.DataType.STRING:
            by_type.setdefault(str(tensor.dtype.numpy()), []).append(tensor)
    found = {
        dtype: Weights(len(group), sum(each.size for each in group), sum(each.nbytes for each in group))
        for dtype, group in by_type.items()
    }
    return dict(sorted(found.items(), key=lambda item: -item[1].bytes))
