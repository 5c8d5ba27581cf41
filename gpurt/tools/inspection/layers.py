"""Each node of a graph, with what runs it, at which precision, and why."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import onnx_ir as ir

from gpurt import trt
from gpurt.build.stages import Lowered
from gpurt.graph.counts import STANDS_FOR
from gpurt.graph.dims import Expression, Symbol
from gpurt.graph.edit import captured, is_port, subgraphs, walk
from gpurt.graph.facts import facts
from gpurt.plan.steps import HostStep, Plan, Segment
from gpurt.support.specs import Spec

RUNNERS = {
    "cuda": "CUDA kernels",
    "tensorrt": "TensorRT",
    "onnxruntime": "ONNX Runtime",
    "numpy": "NumPy",
    "fallback": "Fallback to the host",
    "control": "Control flow",
    "sizes": "Shape arithmetic",
    "unsupported": "Unsupported",
    "unplanned": "Not planned",
    "port": "Input or output",
}
_PRECISIONS = {"float16": "fp16", "bfloat16": "bf16", "float32": "fp32", "float64": "fp64"}
_GEMMS = ("Conv", "ConvTranspose", "MatMul", "Gemm")


@dataclass(frozen=True)
class Placement:
    runner: str
    reason: str = ""  # Why nothing faster runs it.
    engine: int | None = None


@dataclass(frozen=True)
class Operand:
    dtype: str | None
    shape: list[int | str] | None  # A size that is computed from open ones is "?".
    source: int | None  # The index of the layer that makes it. A weight has none.


@dataclass(frozen=True)
class Layer:
    name: str
    op: str
    runner: str
    precision: str
    reason: str
    engine: int | None
    inputs: list[Operand]
    outputs: list[Operand]


def place(lowered: Lowered, plan: Plan) -> dict[ir.Node, Placement]:
    """Read from the plan itself, so that it cannot differ from what a load does."""
    graph, settings = lowered.graph, lowered.settings
    places = dict.fromkeys(walk(graph), Placement("sizes"))
    for step in plan.walk():
        if isinstance(step, Segment):
            places |= dict.fromkeys(map(_in_the_model, step.nodes), Placement("cuda"))
        elif isinstance(step, HostStep) and step.bodies:
            places[_in_the_model(step.node)] = Placement("control")
        elif isinstance(step, HostStep) and step.reason:
            places[_in_the_model(step.node)] = Placement("fallback", step.reason)
        elif isinstance(step, HostStep) and settings.device is None:
            is_arithmetic = all(facts(value).content is not None for value in step.node.outputs)
            places[step.node] = Placement("sizes" if is_arithmetic else "numpy")
    if settings.backend == "tensorrt":
        engines, reasons = trt.claims(graph, settings.profiles)
        for node, reason in reasons.items():
            if places[node].runner == "cuda":
                places[node] = Placement("cuda", f"TensorRT does not take it: {reason}")
        for number, nodes in enumerate(engines, 1):
            places |= dict.fromkeys(nodes, Placement("tensorrt", engine=number))
    return places


def _in_the_model(node: ir.Node) -> ir.Node:
    return node.meta.get(STANDS_FOR, node)


def describe_layers(
    graph: ir.Graph, places: Mapping[ir.Node, Placement], outputs: Sequence[Spec], *, allows_tf32: bool = False
) -> list[Layer]:
    """The model's inputs, its nodes in running order, then its outputs."""
    layers: list[Layer] = []
    sources: dict[ir.Value, int] = {}

    def add(name: str | None, op: str, where: Placement, reads: Sequence[ir.Value], makes: Sequence[ir.Value]) -> None:
        inputs = [_operand(value, sources.get(value)) for value in reads]
        sources.update(dict.fromkeys(makes, len(layers)))
        results = [_operand(value, len(layers)) for value in makes]
        precision = _precision(op, inputs, results, allows_tf32=allows_tf32 and where.runner != "fallback")
        layers.append(Layer(name or "", op, where.runner, precision, where.reason, where.engine, inputs, results))

    for value in graph.inputs:
        add(value.name, "Input", Placement("port"), [], [value])
    for node in walk(graph):
        reads = [value for value in node.inputs if value is not None]
        if node.op_type == "Identity" and is_port(node):
            if reads[0] in sources:
                sources[node.outputs[0]] = sources[reads[0]]
        elif node.op_type != "Constant":
            bodies = subgraphs(node).values()
            sources.update((value, len(layers)) for body in bodies for value in body.inputs)
            outer = [value for body in bodies for value in captured(body) if value in sources]
            add(node.name, node.op_type, places[node], [*reads, *outer], node.outputs)
    for value, spec in zip(graph.outputs, outputs, strict=True):
        add(spec.name, "Output", Placement("port"), [value], [])
    return layers


def _operand(value: ir.Value, source: int | None) -> Operand:
    known = facts(value)
    if known.dtype is None:  # Not inferred, so it is as the file declares it.
        dtype = value.dtype.numpy() if value.dtype not in (None, ir.DataType.UNDEFINED) else None
        declared = value.shape and [size if isinstance(size, int) else size.value or "?" for size in value.shape]
        return Operand(None if dtype is None else str(dtype), declared or None, source)
    operand = Operand(str(known.dtype), None, source)
    return operand if known.shape is None else replace(operand, shape=list(map(_size, known.shape)))


def _size(size: int | Expression) -> int | str:
    if isinstance(size, Expression):
        return size.atom.name if isinstance(size.atom, Symbol) else "?"
    return int(size)


def _precision(op: str, inputs: Sequence[Operand], outputs: Sequence[Operand], *, allows_tf32: bool) -> str:
    """A GEMM or a convolution has that of its operands, and any other op that of its result."""
    is_gemm = op in _GEMMS or op.endswith("Integer")
    dtype = next((each.dtype for each in (inputs if is_gemm or not outputs else outputs)), None) or ""
    if is_gemm and dtype in ("float32", "uint8"):
        return "int8" if dtype == "uint8" else "tf32" if allows_tf32 else "fp32"
    return _PRECISIONS.get(dtype, dtype)
