"""The least work that a step must do, from its shapes: arithmetic, and bytes to and from memory.

Only GEMMs and convolutions count as arithmetic, with a multiply-add as two operations.
Every other op is bound by memory.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx_ir as ir

from gpurt.graph.dims import Dim, evaluate, symbols_in
from gpurt.graph.edit import producer, readers
from gpurt.graph.facts import BFLOAT16, BYTES, FLOAT16, Operation, UnknownError, facts
from gpurt.graph.geometry.einsum import einsum_labels
from gpurt.plan.steps import Task
from gpurt.plan.symbols import Sizes

Shape = tuple[int, ...]

_WEIGHT_INDEX = {"Conv": 1, "ConvInteger": 1, "DeformConv": 1, "QLinearConv": 3}
_SELECTING = ("Gather", "GatherElements", "GatherND", "Slice", "Compress")
_HALVES: dict[np.dtype | None, str] = {FLOAT16: "fp16", BFLOAT16: "bf16"}


@dataclass(frozen=True)
class Cost:
    flops: Mapping[str, int] = field(default_factory=dict)  # By the precision that they are done in.
    nbytes: int = 0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(dict(Counter(self.flops) + Counter(other.flops)), self.nbytes + other.nbytes)

    def share(self, parts: int) -> "Cost":
        return Cost({precision: count // parts for precision, count in self.flops.items()}, self.nbytes // parts)

    @property
    def total_flops(self) -> int:
        return sum(self.flops.values())


def host_cost(node: ir.Node, inputs: Sequence[Any], outputs: Sequence[Any]) -> Cost:
    """Of a NumPy step that has run. One that gave only views moved nothing."""
    reads, writes = _arrays_in(inputs), _arrays_in(outputs)
    on_host = [each for each in reads if isinstance(each, np.ndarray)]
    made = [each for each in writes if not any(np.may_share_memory(each, read) for read in on_host)]
    if not made or node.op_type in ("Shape", "Size"):
        return Cost()
    shapes, result = [getattr(each, "shape", ()) for each in inputs], writes[0].shape
    nbytes = sum(map(_stored_bytes, {id(each): each for each in (*reads, *made)}.values()))
    if reads and (most := _most_read(node, shapes, result)) is not None:
        nbytes -= max(_stored_bytes(reads[0]) - most * reads[0].dtype.itemsize, 0)
    flops = _flops(node, shapes, result)
    return Cost({"fp64" if reads[0].dtype == np.float64 else "fp32": flops} if flops else {}, nbytes)


def task_cost(task: Task, sizes: Sizes, *, allows_tf32: bool) -> Cost:
    """Of a kernel or an engine. What passes between its own layers never reaches memory."""

    def numbers(dims: Sequence[Dim] | None) -> Shape:
        if dims is None or not symbols_in(dims) <= sizes.keys():
            raise UnknownError
        return tuple(evaluate(dim, sizes) for dim in dims)

    def shape_of(value: ir.Value | None) -> Shape:
        return () if value is None else numbers(facts(value).shape)

    if task.copied:
        spans = (numbers((each.size * each.dtype.itemsize, each.buffer.nbytes)) for each in task.copied)
        return Cost({}, sum(map(min, spans)))  # A broadcast view is larger than its buffer.
    inside = set(task.nodes)
    flops: Counter[str] = Counter()
    elements: Counter[ir.Value] = Counter()
    for node in task.nodes:
        made = [value for value in node.outputs if value.is_graph_output() or readers(value)]
        try:
            shapes, results = list(map(shape_of, node.inputs)), list(map(shape_of, made))
        except UnknownError:  # Only an engine can hold such a node.
            continue
        result = results[0] if results else ()
        flops[_precision(node, allows_tf32)] += _flops(node, shapes, result)
        most = _most_read(node, shapes, result)
        for index, value in enumerate(node.inputs):
            if value is not None and value.producer() not in inside:
                view = producer(value, "Expand")
                count = math.prod(shapes[index] if view is None else shape_of(view.inputs[0]))
                elements[value] = max(elements[value], count if index or most is None else min(count, most))
        for value, shape in zip(made, results, strict=True):
            if value.is_graph_output() or not inside.issuperset(readers(value)):
                elements[value] = math.prod(shape)
    return Cost(dict(+flops), sum(count * np.dtype(facts(value).dtype).itemsize for value, count in elements.items()))


def _arrays_in(values: Iterable[Any]) -> list[Any]:
    flat = (item for each in values for item in (each if isinstance(each, list) else [each]))
    return [each for each in flat if hasattr(each, "dtype")]


def _stored_bytes(array: Any) -> int:
    strides = getattr(array, "strides", [1] * len(array.shape))
    sizes = (size if stride else min(size, 1) for size, stride in zip(array.shape, strides, strict=True))
    return math.prod(sizes) * array.dtype.itemsize


def _precision(node: ir.Node, allows_tf32: bool) -> str:
    value = node.inputs[0] if node.inputs else None
    dtype = None if value is None else facts(value).dtype
    is_quantized = len(node.inputs) > 1 and all(producer(each, "DequantizeLinear") for each in node.inputs[:2])
    if is_quantized or (dtype is not None and dtype in BYTES):
        return "int8"
    return _HALVES.get(dtype, "tf32" if allows_tf32 else "fp32")


def _most_read(node: ir.Node, inputs: Sequence[Shape], output: Shape) -> int | None:
    """How many elements of its first input an op can touch, if that may be fewer than all."""
    if node.op_type in _SELECTING:
        return math.prod(output)
    if node.op_type in _WEIGHT_INDEX:  # A stride may be longer than the window.
        return math.prod((*inputs[0][:2], *output[2:], *inputs[_WEIGHT_INDEX[node.op_type]][2:]))
    return None


def _flops(node: ir.Node, inputs: Sequence[Shape], output: Shape) -> int:
    return 2 * _multiply_adds(Operation(node), inputs, output) if not node.domain else 0


def _multiply_adds(operation: Operation, inputs: Sequence[Shape], output: Shape) -> int:
    match operation.op_type:
        case op_type if op_type in _WEIGHT_INDEX:
            return math.prod((*output, *inputs[_WEIGHT_INDEX[op_type]][1:]))
        case "ConvTranspose":
            return math.prod((*inputs[0], *inputs[1][1:]))
        case "MatMul" | "MatMulInteger" | "QLinearMatMul" | "PackedMatMul":
            return math.prod(output) * inputs[0][-1]
        case "Gemm":
            return math.prod(output) * inputs[0][0 if operation.attribute("transA") else 1]
        case "LSTM" | "GRU" | "RNN":
            return math.prod(inputs[0][:2]) * (math.prod(inputs[1]) + math.prod(inputs[2]))
        case "Attention" | "CachedAttention":
            return _attention(operation, inputs, output)
        case "Einsum" if len(inputs) == 2:  # With more, it depends on the order of the contractions.
            return _einsum(operation, inputs)
    return 0


def _attention(operation: Operation, inputs: Sequence[Shape], output: Shape) -> int:
    queries, past = inputs[0][-2], inputs[4][-2] if operation.has(4) else 0
    keys = past + inputs[1][-2]
    is_causal = operation.attribute("is_causal")
    pairs = sum(min(past + query + 1, keys) if is_causal else keys for query in range(queries))
    return pairs * (math.prod(inputs[0]) + math.prod(output)) // max(queries, 1)


def _einsum(operation: Operation, inputs: Sequence[Shape]) -> int:
    try:
        (left, right), kept = einsum_labels(operation)
    except UnknownError:
        return 0
    sizes: dict[str, int] = {}
    for label, size in zip((*left, *right), (*inputs[0], *inputs[1]), strict=True):
        sizes[label] = size if sizes.get(label, 1) == 1 else sizes[label]
    summed = set(left) & set(right) - set(kept)
    return math.prod(sizes[label] for label in (*summed, *kept)) if summed else 0
