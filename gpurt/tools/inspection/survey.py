"""From a model file to plain data, which the text, the JSON and the page all show."""

from collections import Counter
from dataclasses import dataclass, field, replace

import onnx_ir as ir

from gpurt import numpy_ops
from gpurt.build import settings as options
from gpurt.build.settings import Settings
from gpurt.frontends import read_model
from gpurt.graph.edit import walk
from gpurt.kernels_cuda.launch.site import Target, portable_target
from gpurt.model import declared_spec, inferred_spec, optimize_with
from gpurt.passes.contrib import is_contrib
from gpurt.support.errors import Error
from gpurt.support.specs import Spec
from gpurt.tools.inspection.layers import Layer, Placement, describe_layers, place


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


def survey(source: str, device: str, settings: Settings) -> Survey:
    """The settings name no GPU. Where "cuda" is asked for and there is none, the plan is for a typical one."""
    target, where, precision = _target(device, settings)
    model = read_model(source)
    options.check_quantized(model, settings.precision, settings.calibration)
    options.check_layer_names(settings.fp32_layers, model)
    inputs, outputs = (list(map(declared_spec, values)) for values in (model.graph.inputs, model.graph.outputs))
    ops = Counter(f"{node.domain}::{node.op_type}".removeprefix("::") for node in walk(model.graph))
    found = Survey(
        source,
        f"{model.producer_name or ''} {model.producer_version or ''}".strip(),
        where,
        settings.backend,
        precision,
        inputs,
        outputs,
        dict(ops.most_common()),
        _weights(model),
    )
    if settings.backend == "onnxruntime":
        found.layers = describe_layers(model.graph, dict.fromkeys(walk(model.graph), Placement("onnxruntime")), outputs)
        return found
    try:
        graph = optimize_with(model, settings, precision, for_gpu=target is not None)
    except Error as error:
        graph = read_model(source).graph
        reasons = {node: None if is_contrib(node) else numpy_ops.unsupported(node) for node in walk(graph)}
        found.problem, found.unsupported = str(error), dict(Counter(filter(None, reasons.values())))
        places = {
            node: Placement("unsupported", why) if why else Placement("unplanned") for node, why in reasons.items()
        }
    else:
        found.outputs = list(map(inferred_spec, outputs, graph.outputs))
        places = place(graph, target, settings)
    found.layers = describe_layers(graph, places, outputs, allows_tf32=precision == "tf32")
    return found


def _target(device: str, settings: Settings) -> tuple[Target | None, str, str]:
    try:
        gpu = options.device_for(device, settings.backend)
    except Error:
        if device not in ("auto", "cuda"):
            raise
        where = "a GPU of compute capability 8.0 (none is usable here)"
        precision = options.precision_used(settings, imagines_gpu=True)
        return portable_target(allows_tf32=precision == "tf32"), where, precision
    precision = options.precision_used(replace(settings, gpu=gpu))
    if gpu is None:
        if settings.backend == "tensorrt":
            raise Error("TensorRT needs a GPU, but the CPU was asked for. Use --device cuda.")
        return None, "cpu", precision
    return Target.of(gpu, precision), f"cuda:{gpu.index} ({gpu.name})", precision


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
