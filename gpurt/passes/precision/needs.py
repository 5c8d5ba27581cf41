"""Decides, from magnitudes and resolution, which nodes need more than 16 bits, and says why."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np
import onnx_ir as ir

from gpurt.graph.facts import Operation, constant
from gpurt.passes.precision import layers, resolution
from gpurt.passes.precision.magnitudes import Magnitudes

_LARGEST_FACTOR = 64  # A larger factor or offset is taken to make pixels, or some other coordinate.


@dataclass(frozen=True)
class Need:
    why: str  # It follows "because", and is said of the node.
    only_result: bool = False  # A product may still round its operands, and so use the tensor cores.
    is_for_chain: bool = False  # It holds for each step from the inputs on, whatever their types.


class Needs:
    def __init__(self, graph: ir.Graph, half_type: np.dtype) -> None:
        self._half_type = half_type
        limits = ml_dtypes.finfo(half_type)
        self._largest, self._smallest = float(limits.max), float(limits.smallest_normal)
        self._largest_whole = 2.0 ** (limits.nmant + 1)
        self.magnitudes = Magnitudes(graph)
        self._fine, self._scores = resolution.fine_values(graph, self.magnitudes), resolution.scores(graph)

    def of(self, node: ir.Node, operands: list[ir.Value]) -> Need | None:
        """`operands` are those of its inputs that would be rounded."""
        for value in operands:
            peak = self.magnitudes[value].peak
            if value.const_value is not None and (peak > self._largest or 0 < peak < self._smallest):
                return Need("a constant is out of the 16-bit range")
        return self._of_layer(node, operands) if node.op_type in layers.GEMMS else self._of_step(node, operands)

    def _of_layer(self, node: ir.Node, operands: list[ir.Value]) -> Need | None:
        is_exact = node.op_type in layers.PRODUCTS and resolution.is_exact_so_far(node, self.magnitudes)
        if is_exact and node.outputs[0] in self._fine:
            return Need(f"the result leads to {self._fine[node.outputs[0]]}")
        for value in operands:
            each = self.magnitudes[value]
            if each.is_counted and each.peak > self._largest_whole and not self._is_exact_constant(value):
                return Need("an operand holds whole numbers that 16 bits may not")
            if each.peak > self._largest:
                return Need(f"an operand may pass {self._largest:,.0f}")
        if any(0 < self.magnitudes[x].typical < self._smallest for x in operands if x.const_value is None):
            return Need("an operand may be too small for 16 bits")
        if node.op_type not in layers.PRODUCTS:
            return None
        result, size = node.outputs[0], self.magnitudes[node.outputs[0]]
        can_widen = not node.op_type.startswith("Conv")
        has_weights = any(value.const_value is not None for value in operands) or not can_widen
        use = self._fine.get(result)
        if use is None and (not has_weights or size.worst > self._largest):
            use = self._scores.get(result)
        if use is not None and (is_exact or can_widen):
            return Need(f"the result leads to {use}", only_result=not is_exact)
        if (size.worst if can_widen else size.peak) > self._largest:
            return Need(f"the result may pass {self._largest:,.0f}", only_result=can_widen)
        return None

    def _is_exact_constant(self, value: ir.Value) -> bool:
        return (array := constant(value)) is not None and np.array_equal(array.astype(self._half_type), array)

    def _of_step(self, node: ir.Node, operands: list[ir.Value]) -> Need | None:
        result, size = node.outputs[0], self.magnitudes[node.outputs[0]]
        if use := next((self._fine[value] for value in node.outputs if value in self._fine), None):
            return Need(f"the result leads to {use}", is_for_chain=True)
        if result.meta.get(layers.NEEDS_FLOAT32):
            return Need("the result is a scale for quantisation")
        if size.worst > self._largest:
            return Need(f"the result may pass {self._largest:,.0f}")
        if node.op_type in ("Mul", "Div") and size.is_measured and 0 < size.peak < self._smallest:
            return Need("the result may be too small for 16 bits")
        if node.op_type == "Mul" and node.inputs[0] is node.inputs[1]:
            return Need("squares are summed and subtracted")
        if self._makes_coordinates(Operation(node), operands):
            return Need("a large constant makes the result a coordinate")
        return None

    def _makes_coordinates(self, step: Operation, operands: list[ir.Value]) -> bool:
        constants = [self.magnitudes[value] for value in operands if value.const_value is not None]
        match step.op_type:
            case "Add" | "Sub":
                return any(each.is_counted or each.peak > _LARGEST_FACTOR for each in constants)
            case "Mul":
                return any(each.peak > _LARGEST_FACTOR for each in constants)
            case "Div" if (divisor := step.constant(1)) is not None:
                return bool((np.abs(divisor) < 1 / _LARGEST_FACTOR).any())
        return False
