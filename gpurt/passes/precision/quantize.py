"""Puts QuantizeLinear and DequantizeLinear before the layers of a calibration table.

A layer is known by the name of its weights in the model's file, which no rewrite can change. Inputs are quantised
early, while those names are at hand, and weights late, once batch norms are folded into them.
"""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from gpurt.graph.edit import apply, new_constant, only_user, other_input, producer, readers, redirect, walk
from gpurt.graph.facts import FLOAT32, Operation, constant, facts
from gpurt.graph.quantization import VIEWS, dequantizer
from gpurt.graph.shapes.inference import has_exact_shapes, infer_node
from gpurt.numpy_ops import ELEMENTWISE
from gpurt.support.calibration_table import Calibration, LayerRange
from gpurt.support.errors import Error

_WEIGHTS, _CALIBRATED = "weights in the file", "calibrated"  # Keys in a node's meta.
_FEWEST_CHANNELS = 9  # Up to 8 fill one chunk as 16-bit floats too, so bytes would lose accuracy and gain nothing.
_SMALLEST_SCALE = 1e-15  # The product of two is still a normal float32.


@dataclass(frozen=True)
class Weights:
    name: str
    array: np.ndarray

    def checksum(self) -> str:
        return hashlib.sha256(np.ascontiguousarray(self.array).reshape(-1).view(np.uint8).data).hexdigest()[:16]


def name_layers(graph: ir.Graph) -> dict[str, list[Weights]]:
    """Call it before any rewrite. Branches may use one name for different weights."""
    found: dict[str, list[Weights]] = {}
    for node in walk(graph):
        if node.op_type in ("Conv", "Gemm", "MatMul") and not node.domain and len(node.inputs) > 1:
            value = node.inputs[1]
            while (step := producer(value, *VIEWS, "Cast", "Identity")) is not None:
                value = step.inputs[0]
            source = producer(value, "Constant")
            array = constant(value) if source is None else Operation(source).attribute("value")
            if value is not None and value.name and array is not None:
                node.meta[_WEIGHTS] = Weights(value.name, array)
                found.setdefault(value.name, []).append(node.meta[_WEIGHTS])
    return found


def quantizable_layers(graph: ir.Graph) -> Iterator[tuple[ir.Node, Weights]]:
    """Call it once constants are folded."""
    for node in list(walk(graph)):
        weights, operation = node.meta.pop(_WEIGHTS, None), Operation(node)
        if weights is None or not has_exact_shapes(node) or (weight := operation.constant(1)) is None:
            continue
        if weight.ndim not in ((3, 4) if node.op_type == "Conv" else (2,)) or weight.dtype != FLOAT32:
            continue
        channels = weight.shape[int(node.op_type == "Conv" or operation.attribute("transB", 0))]
        is_new = dequantizer(node.inputs[0])[0] is None
        if channels >= _FEWEST_CHANNELS and weight.size and is_new and np.isfinite(weight).all():
            yield node, weights


def check_table(graph: ir.Graph, table: Calibration) -> None:
    layers = name_layers(graph)
    for name, layer in table._layers.items():
        if not any(weights.checksum() == layer.checksum for weights in layers.get(name, ())):
            problem = "has other values in them" if name in layers else "has no such layer"
            raise Error(
                f"The calibration table is for another model: it names the weights {name!r}, and this model {problem}. "
                "Calibrate this one, with gpurt.calibrate or `gpurt calibrate`."
            )


def quantize_inputs(graph: ir.Graph, table: Calibration, is_kept: Callable[[ir.Node], bool], symmetric: bool) -> None:
    made: dict[tuple[ir.Value, ir.Graph | None, LayerRange], ir.Value] = {}
    for node, weights in list(quantizable_layers(graph)):
        if (layer := table._layers.get(weights.name)) is None or is_kept(node):
            continue
        x = Operation(node).value(0)
        key = (x, node.graph, replace(layer, checksum=""))
        if key not in made:
            parameters = _scale_and_zero_point(layer, symmetric)
            made[key] = apply(node, "DequantizeLinear", apply(node, "QuantizeLinear", x, *parameters), *parameters)
            made[key].meta[_CALIBRATED] = layer
        node.replace_input_with(0, made[key])


def _scale_and_zero_point(layer: LayerRange, symmetric: bool) -> tuple[np.ndarray, np.ndarray]:
    """Zero is always exactly representable, and after a ReLU it is the lowest value."""
    low, high = min(layer.low, 0), max(layer.high, 0)
    step = max(-low, high) / 127 if symmetric else (high - low) / 255
    scale = np.array(max(step, _SMALLEST_SCALE), FLOAT32)
    return scale, np.array(0, np.int8) if symmetric else np.array(min(round(-low / float(scale)), 255), np.uint8)


def quantize_weights(graph: ir.Graph) -> None:
    """Each output channel gets a scale, and a bias that cancels what rounding adds to it on average."""
    for node in walk(graph):
        if node.op_type not in ("Conv", "MatMul") or (weight := constant(node.inputs[1])) is None:
            continue
        source, _ = dequantizer(node.inputs[0])
        if source is not None and (layer := source.outputs[0].meta.get(_CALIBRATED)):
            axis = int(node.op_type == "MatMul")
            others = tuple(each for each in range(weight.ndim) if each != axis)
            scales = np.maximum(np.abs(weight).max(others, keepdims=True) / 127, _SMALLEST_SCALE)
            quantized, zeros = np.rint(weight / scales).astype(np.int8), np.zeros(scales.size, np.int8)
            node.replace_input_with(1, apply(node, "DequantizeLinear", quantized, scales.ravel(), zeros, axis=axis))
            _correct_bias(Operation(node), quantized * scales - weight, np.array(layer.means))


def _correct_bias(operation: Operation, errors: np.ndarray, means: np.ndarray) -> None:
    node, result = operation.node, operation.node.outputs[0]
    if node.op_type == "Conv":
        groups, bias = operation.attribute("group", 1), operation.constant(2) if operation.has(2) else 0
        if bias is not None and means.size == groups * errors.shape[1]:
            by_group = errors.reshape(groups, len(errors) // groups, errors.shape[1], -1).sum(axis=3)
            node.resize_inputs(3)
            shifts = (by_group @ means.reshape(groups, -1, 1)).ravel()
            node.replace_input_with(2, new_constant((bias - shifts).astype(FLOAT32)))
    elif means.size == len(errors):
        addition = only_user(result, "Add")
        if addition is None or constant(other_input(addition, result)) is None:
            assert node.graph is not None
            addition = ir.node("Add", [None, new_constant(np.zeros((), FLOAT32))], name=node.name)
            node.graph.insert_after(node, addition)
            redirect(result, addition.outputs[0])
            addition.replace_input_with(0, result)
        index = int(addition.inputs[0] is result)
        addition.replace_input_with(
            index, new_constant((Operation(addition).fixed(index) - means @ errors).astype(FLOAT32))
        )
        infer_node(addition)


def quantize_shortcuts(graph: ir.Graph, is_kept: Callable[[ir.Node], bool]) -> None:
    """A residual block adds the quantised tensor that its first convolution reads, so its input is stored once."""
    earlier: set[ir.Node] = set()
    for node in walk(graph):
        earlier.add(node)
        quantizer = producer(node.inputs[0], "QuantizeLinear") if node.op_type == "DequantizeLinear" else None
        if quantizer is None or not node.outputs[0].meta.get(_CALIBRATED):
            continue
        x = Operation(quantizer).value(0)
        others = [user for user in readers(x) if user is not quantizer]
        are_shortcuts = all(user.op_type == "Add" and user.graph is node.graph and not is_kept(user) for user in others)
        if others and are_shortcuts and earlier.isdisjoint(others) and _ends_a_convolution(x):
            for user in others:
                for index in (0, 1):
                    if user.inputs[index] is x:
                        user.replace_input_with(index, node.outputs[0])


def _ends_a_convolution(value: ir.Value) -> bool:
    """A transformer's trunk, which comes from norms, would lose too much."""
    waiting, seen = [value], set()
    while waiting:
        if (node := waiting.pop().producer()) is None or node in seen:
            continue
        if node.op_type in ("Conv", "MaxPool"):
            return True
        seen.add(node)
        if node.op_type in ELEMENTWISE:
            waiting += [each for each in node.inputs if each is not None and facts(each).shape == facts(value).shape]
    return False
