"""Runs GEMMs and convolutions in a 16-bit type, and lets the ops after them stay in it where that is safe.

Everything else gets float32 back: sums, powers and exponentials, masks, and any op with a constant that the type
cannot hold. A cast beside an elementwise op or a GEMM costs nothing, as it is fused into that kernel.
"""

from collections.abc import Callable, Container
from dataclasses import replace

import ml_dtypes
import numpy as np
import onnx_ir as ir

from gpurt.graph.edit import apply, is_port, new_constant, walk
from gpurt.graph.facts import FLOAT32, INEXACT, Operation, constant, facts
from gpurt.graph.quantization import dequantizer
from gpurt.graph.shapes.inference import has_exact_shapes

NEEDS_FLOAT32 = "needs float32"  # In the meta of a value that is never lowered.
DEQUANTIZED = "dequantized"  # In the meta of a float32 value made from integers, after which 16 bits will do.
_GEMMS = {"Conv", "ConvTranspose", "MatMul", "Attention", "LSTM", "GRU", "Einsum"}
_NORMS = {"LayerNormalization", "RMSNormalization", "InstanceNormalization", "GroupNormalization"}
_KEEP_RANGE = {
    *("Abs", "Add", "Clip", "Elu", "Erf", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Max", "Min", "Mish", "Mul"),
    *("Neg", "PRelu", "Relu", "Sigmoid", "Softmax", "Sub", "Sum", "Swish", "Tanh", "Where"),
    *("AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool", "ReduceMax", "ReduceMean", "ReduceMin", "Resize"),
    *("Concat", "DepthToSpace", "Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Pad", "Reshape", "Slice"),
    *("SpaceToDepth", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"),
}
_TAKE_ANY_FLOAT = {"ArgMax", "ArgMin", "Cast", "Shape", "Size"}
_LARGEST_FACTOR = 64
_DATA_INPUTS = {"Attention": 3, "Resize": 1}  # The later ones are masks and coordinates.


def lower_precision(
    graph: ir.Graph, half_type: np.dtype, fp32_ops: Container[str], fp32_layers: Container[str] = ()
) -> None:
    _Lowering(half_type, lambda node: node.op_type in fp32_ops or node.name in fp32_layers).run(graph)


def _magnifies(operation: Operation) -> bool:
    """Whether a result may be far larger than its input, such as a square, or a box scaled to pixels."""
    if operation.op_type == "Div":
        divisor = operation.constant(1)
        return divisor is not None and bool((np.abs(divisor) < 1 / _LARGEST_FACTOR).any())
    if operation.op_type != "Mul":
        return False
    factors = [array for index in (0, 1) if (array := operation.constant(index)) is not None]
    return operation.value(0) is operation.value(1) or any((np.abs(each) > _LARGEST_FACTOR).any() for each in factors)


def _largest_finite(array: np.ndarray) -> float:
    largest = float(np.maximum(array.max(initial=0), -array.min(initial=0)))
    # Picking out the finite ones is many times slower, and few constants but masks need it.
    return largest if np.isfinite(largest) else float(np.abs(array).max(initial=0, where=np.isfinite(array)))


class _Lowering:
    def __init__(self, half_type: np.dtype, is_kept: Callable[[ir.Node], bool]) -> None:
        self._half_type, self._is_kept = half_type, is_kept
        self._lowered: set[ir.Value] = set()  # The model has these as float32.
        self._casts: dict[tuple[ir.Value, ir.Graph | None], ir.Value] = {}

    def run(self, graph: ir.Graph) -> None:
        for node in list(walk(graph)):
            if node.op_type in _TAKE_ANY_FLOAT:
                continue
            floats = {i: value for i, value in enumerate(node.inputs) if value and facts(value).dtype == FLOAT32}
            data = {i: value for i, value in floats.items() if i < _DATA_INPUTS.get(node.op_type, len(node.inputs))}
            lowers = not self._is_kept(node) and self._runs_in_half(node, list(data.values()))
            for index, value in floats.items():
                if (value in self._lowered) != (lowers and index in data):
                    node.replace_input_with(index, self._converted(value, node))
                    if value.const_value is not None and not value.uses():  # So that each weight is freed in turn.
                        del self._casts[value, node.graph]
            outputs = node.outputs[:1] if node.op_type in _NORMS else node.outputs  # Statistics keep their type.
            results = [value for value in outputs if facts(value).dtype == FLOAT32]
            if lowers:
                self._lowered.update(results)
            elif results and results[0].meta.get(DEQUANTIZED) and not self._is_kept(node):
                self._continue_in_half(results[0], rounds=False)
            elif node.op_type in _NORMS and results and not self._is_kept(node) and self._all_fit([*data.values()]):
                self._continue_in_half(results[0])
        for value in self._lowered:
            value.meta["facts"] = replace(facts(value), dtype=self._half_type)

    def _runs_in_half(self, node: ir.Node, data: list[ir.Value]) -> bool:
        if not data or is_port(node) or not has_exact_shapes(node) or not self._all_fit(data):
            return False
        if node.op_type in _GEMMS:  # TensorRT finds no int8 layer behind a cast.
            return not all(dequantizer(value)[0] is not None for value in data[:2])
        if _magnifies(Operation(node)) or node.outputs[0].meta.get(NEEDS_FLOAT32):
            return False
        divides_by_constant = node.op_type == "Div" and Operation(node).constant(1) is not None
        variable = [value for value in data if value.const_value is None]
        is_safe = divides_by_constant or node.op_type in _KEEP_RANGE or node.op_type in _NORMS
        return is_safe and bool(variable) and self._lowered.issuperset(variable)

    def _all_fit(self, values: list[ir.Value]) -> bool:
        limits = ml_dtypes.finfo(self._half_type)
        for array in map(constant, values):
            if array is not None:
                largest = _largest_finite(array)
                if largest > float(limits.max) or 0 < largest < float(limits.smallest_normal):
                    return False
        return True

    def _converted(self, value: ir.Value, user: ir.Node) -> ir.Value:
        """The value in the other of the two types."""
        key = (value, user.graph)
        if key not in self._casts:
            dtype = FLOAT32 if value in self._lowered else self._half_type
            if (array := constant(value)) is not None:
                self._casts[key] = new_constant(array.astype(dtype), value.name)
            else:
                self._casts[key] = apply(user, "Cast", value, to=int(ir.DataType.from_numpy(dtype)))
        return self._casts[key]

    def _continue_in_half(self, normalised: ir.Value, *, rounds: bool = True) -> None:
        """A norm's result is small, so a float32 trunk, such as a sum of embeddings, can end at it."""
        users, node = list(normalised.uses()), normalised.producer()
        assert node is not None and node.graph is not None
        if any(is_port(user) for user, _ in users):
            return
        cast = ir.node("Cast", [normalised], {"to": int(ir.DataType.from_numpy(self._half_type))}, name=node.name)
        if not rounds:  # Between two quantisations it would only cost time and accuracy.
            cast.metadata_props[INEXACT] = "1"
        node.graph.insert_after(node, cast)
        cast.outputs[0].meta["facts"] = facts(normalised)
        self._lowered.add(cast.outputs[0])
        for user, index in users:
            user.replace_input_with(index, cast.outputs[0])
