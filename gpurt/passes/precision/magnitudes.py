"""Estimates how large each value of a graph gets, from its inputs towards its outputs.

Bounds that always hold grow with each layer, until they rule out 16 bits everywhere. So these are estimates. A norm's
result has a known scale, which the weights after it carry for a few layers. Anywhere else a layer's input is taken to
be of ordinary size.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import numpy as np
import onnx_ir as ir

from gpurt.graph.dims import product
from gpurt.graph.edit import scalar, subgraphs
from gpurt.graph.facts import BOOL, Operation, constant, facts
from gpurt.graph.shape_rules.reductions import reduced_axes
from gpurt.graph.shapes.inference import has_exact_shapes
from gpurt.passes.precision import layers

_CREST = 8  # The largest of many numbers, over their root mean square.
_PIXEL = 256.0  # The peak that is assumed of an input.
_WORST_ACTIVATION = 1000.0
_ORDINARY = 64  # A typical size below this says nothing, unless it comes from a norm.
_MOST_CARRIED = 4  # Layers, after which an estimate has drifted too far to trust.
_HUGE = 1e38
_LARGEST_SIZE = 2.0**31
_LEAST_GRID = 8


@dataclass(frozen=True)
class Magnitude:
    typical: float
    peak: float  # Likely to be reached. It is grounds for a slower GEMM.
    worst: float  # Not to be ruled out. It is grounds only for what costs next to nothing.
    is_measured: bool = False  # It follows from constants and norms, with no assumption about the inputs.
    is_counted: bool = False  # It is made of whole numbers, such as positions, and constants.
    is_learned: bool = False  # It has been through a layer, and so has that layer's rounding anyway.
    sums_to_one: bool = False
    carried: int = 0  # The layers since the estimate started.

    def sized(self, typical: float, peak: float, worst: float) -> "Magnitude":
        return replace(self, typical=min(typical, _HUGE), peak=min(peak, _HUGE), worst=min(worst, _HUGE))

    def times(self, factor: float) -> "Magnitude":
        return self.sized(self.typical * factor, self.peak * factor, self.worst * factor)


_INPUT = Magnitude(1, _PIXEL, _PIXEL)
_ACTIVATION = Magnitude(1, _CREST, _WORST_ACTIVATION)
_BOUNDS = {
    **dict.fromkeys(("Cos", "Erf", "HardSigmoid", "Hardmax", "LpNormalization", "Sigmoid", "Sign", "Sin"), 1.0),
    **dict.fromkeys(("GRU", "LSTM", "Softmax", "Softsign", "Tanh"), 1.0),
    **dict.fromkeys(("Acos", "Asin", "Atan"), math.pi),
    "Log": 104.0,
}
_FROM_FIRST_INPUT = (layers.MOVES - {"Concat", "Pad"}) | {"Cast", "GridSample", "Resize", "RoiAlign", "TopK", "Trilu"}


def largest_finite(array: np.ndarray) -> float:
    largest = max(float(array.max(initial=0)), -float(array.min(initial=0)))
    # Picking out the finite ones is many times slower, and few constants but masks need it.
    return largest if np.isfinite(largest) else float(np.abs(array).max(initial=0, where=np.isfinite(array)))


def _of_constant(array: np.ndarray) -> Magnitude:
    if array.dtype.kind != "f" or array.itemsize < 4:
        array = array.astype(np.float32)
    peak, flat = largest_finite(array), array.reshape(-1)
    sample = flat[:: flat.size // 4096 + 1]
    finite = sample[np.isfinite(sample)].astype(np.float64) / (peak or 1)
    typical = peak * math.sqrt(finite @ finite / max(finite.size, 1)) or peak
    is_grid = array.size > 1 and _LEAST_GRID <= peak < _LARGEST_SIZE and not (sample[np.isfinite(sample)] % 0.5).any()
    return Magnitude(0, 0, 0, is_measured=True, is_counted=is_grid).sized(typical, peak, peak)


def _of_unknown(value: ir.Value, otherwise: Magnitude) -> Magnitude:
    dtype = facts(value).dtype
    if dtype is None or dtype.kind not in "biu":
        return otherwise
    largest = 1.0 if dtype.kind == "b" else min(float(np.iinfo(dtype).max), _LARGEST_SIZE)
    return Magnitude(1, largest, largest, is_counted=dtype.kind != "b")


def _merged(parts: Sequence[Magnitude]) -> Magnitude:
    """Of a value that has elements of each."""
    is_learned = any(each.is_learned for each in parts)
    return Magnitude(
        max(each.typical for each in parts),
        max(each.peak for each in parts),
        max(each.worst for each in parts),
        is_measured=all(each.is_measured for each in parts),
        is_counted=any(each.is_counted for each in parts) and not is_learned,
        is_learned=is_learned,
        sums_to_one=any(each.sums_to_one for each in parts) and all(each.worst <= 1 for each in parts),
        carried=max(each.carried for each in parts),
    )


class Magnitudes:
    def __init__(self, graph: ir.Graph) -> None:
        self._found = {value: _of_unknown(value, _INPUT) for value in graph.inputs}
        self._of_constants = WeakKeyDictionary[ir.Value, Magnitude]()  # A plain dict would keep old weights alive.
        self._estimate(graph)

    def __getitem__(self, value: ir.Value) -> Magnitude:
        if value in self._found:
            return self._found[value]
        if (array := constant(value)) is None:
            return _of_unknown(value, _ACTIVATION)
        if value not in self._of_constants:
            self._of_constants[value] = _of_constant(array)
        return self._of_constants[value]

    def copy(self, value: ir.Value, twin: ir.Value) -> None:
        self._found[twin] = self[value]

    def _estimate(self, graph: ir.Graph) -> None:
        for node in graph:
            if bodies := subgraphs(node).values():
                for body in bodies:
                    self._found |= {x: self[y] for x, y in zip(body.inputs, node.inputs, strict=False) if y is not None}
                    self._estimate(body)
                for index, value in enumerate(node.outputs, -len(node.outputs)):
                    self._found[value] = _merged([self[body.outputs[index]] for body in bodies])
                continue
            operands = [self[value] for value in node.inputs if value is not None]
            found = self._of_result(Operation(node), operands) if operands else _ACTIVATION
            for value in node.outputs:
                if value.meta.get(layers.DEQUANTIZED) or node.op_type == "DequantizeLinear":
                    self._found[value] = replace(_ACTIVATION, is_learned=True)
                elif _is_integer(value) and not _passes_integers_on(Operation(node)):
                    self._found[value] = _of_unknown(value, found)
                else:
                    self._found[value] = found

    def _of_result(self, operation: Operation, operands: list[Magnitude]) -> Magnitude:
        op_type, first, merged = operation.op_type, operands[0], _merged(operands)
        if op_type in _FROM_FIRST_INPUT:
            return first
        if (bound := _BOUNDS.get(op_type)) is not None:
            is_learned = merged.is_learned or op_type in layers.GEMMS
            return Magnitude(1, bound, bound, True, is_learned=is_learned, sums_to_one=op_type == "Softmax")
        if op_type in layers.NORMS:
            scale, bias = operands[1], operands[2] if operands[2:] else Magnitude(0, 0, 0)
            peak = _CREST * scale.peak + bias.peak
            measured = Magnitude(0, 0, 0, is_measured=scale.is_measured, is_learned=first.is_learned)
            return measured.sized(math.hypot(scale.typical, bias.typical), peak, 4 * peak)
        if op_type in layers.PRODUCTS and has_exact_shapes(operation.node) and len(operands) > 1:
            return _of_product(operation, operands)
        match op_type:
            case "Attention":
                return replace(operands[2], is_learned=True, is_counted=False)
            case "UnpackWeights" | "PackedGather":
                return operands[1 + (op_type == "PackedGather")].times(1 << operation.attribute("bits") - 1)
            case "ConstantOfShape":
                return _of_constant(np.asarray(operation.attribute("value", np.float32(0))))
            case "OneHot":
                return operands[2]
            case "Add" | "Sub" | "Sum":
                sums = (math.hypot(*(getattr(x, name) for x in operands)) for name in ("typical", "peak", "worst"))
                return replace(merged.sized(*sums), sums_to_one=False)
            case "Mul":
                return _multiplied(*operands)
            case "Div" if (divisor := operation.constant(1)) is not None and divisor.size:
                least = float(np.abs(divisor.astype(np.float64)).min(initial=_HUGE, where=divisor != 0))
                return first.times(1 / least) if least > 0 else first
            case "Div" | "Reciprocal":  # Nearly always by a sum or a length, which normalises.
                return replace(_ACTIVATION, is_learned=merged.is_learned)
            case "Sqrt":
                return _raised(first, 0.5)
            case "Pow":
                exponent = scalar(operation.value(1))
                return _raised(first, exponent) if exponent and exponent > 0 else merged
            case "Exp" | "Cosh" | "Sinh":
                return first.sized(1, *(math.exp(min(each, 88)) for each in (first.peak, first.worst)))
            case "Clip" if all(scalar(value) is not None for value in operation.node.inputs[1:]) and operands[2:]:
                bound = max(abs(scalar(value) or 0) for value in operation.node.inputs[1:])
                return first.sized(*(min(each, bound) for each in (first.typical, first.peak, first.worst)))
            case "Clip":
                return first
            case "Range":
                return replace(merged, is_counted=True)
            case _ if op_type.startswith("Reduce") or op_type == "CumSum":
                return _reduced(operation, first)
        values = [value for value in operation.node.inputs if value is not None]
        floats = [x for x, value in zip(operands, values, strict=True) if not _is_integer(value)]
        return merged if _is_integer(operation.node.outputs[0]) else _merged(floats or [_ACTIVATION])


def _is_integer(value: ir.Value) -> bool:
    dtype = facts(value).dtype
    return dtype is not None and dtype.kind in "biu"


def _passes_integers_on(operation: Operation) -> bool:
    if operation.op_type == "Cast":
        return _is_integer(operation.value(0)) and operation.output_dtype() != BOOL
    return operation.op_type == "OneHot" or operation.op_type in layers.MOVES


def _multiplied(a: Magnitude, b: Magnitude) -> Magnitude:
    for mask, data in ((a, b), (b, a)):
        if mask.is_counted and not mask.is_measured and data.is_learned:  # An attention mask comes as integers.
            return data
    return _merged([a, b]).sized(a.typical * b.typical, a.peak * b.peak, a.worst * b.worst)


def _raised(base: Magnitude, exponent: float) -> Magnitude:
    def power(number: float) -> float:
        return number and math.exp(min(exponent * math.log(number), 88))

    return base.sized(power(base.typical), power(base.peak), power(base.worst))


def _reduced(operation: Operation, x: Magnitude) -> Magnitude:
    kind = operation.op_type.removeprefix("Reduce")
    if kind == "Prod":
        return x if x.worst <= 1 else x.sized(x.typical, _HUGE, _HUGE)
    if kind not in ("Sum", "L1", "L2", "SumSquare", "CumSum") or not has_exact_shapes(operation.node):
        return x
    axes = range(operation.rank()) if kind == "CumSum" else reduced_axes(operation)
    count = layers.terms_in(product(operation.shape()[axis] for axis in axes))
    return (_raised(x, 2) if kind == "SumSquare" else x).times(math.sqrt(count))


def _of_product(layer: Operation, operands: list[Magnitude]) -> Magnitude:
    weights = next((index for index in (1, 0) if layer.constant(index) is not None), None)
    a, b = operands[:2]
    if not layers.mixes_features(layer):
        return _multiplied(a, b).times(math.sqrt(layers.depth(layer)))
    if weights is None and (a.sums_to_one or b.sums_to_one):
        return replace(b if a.sums_to_one else a, is_learned=True, is_counted=False)
    takes_weights = layer.op_type.startswith("Conv") or (layer.rank(1) == 2 and not b.is_learned)
    if weights is None and not takes_weights:
        result, count = _multiplied(a, b), layers.depth(layer)
        typical = result.typical * math.sqrt(count)
        # Terms of one sign, as after a ReLU, add up with no cancelling.
        peak = max(result.peak, _CREST * result.typical * count)
        return replace(result.sized(typical, peak, max(peak, result.worst * count)), is_learned=True, is_counted=False)
    x, (gain, most_gain) = b if weights == 0 else a, (1.0, 1.0) if weights is None else layers.gains(layer, weights)
    is_carried = x.carried < _MOST_CARRIED and (x.is_measured or x.typical > _ORDINARY) and weights is not None
    typical, bias = x.typical if is_carried else 1, max((each.peak for each in operands[2:]), default=0)
    peak = _CREST * typical * most_gain + bias
    result = Magnitude(
        0, 0, 0, is_carried and x.is_measured, is_learned=True, carried=x.carried + 1 if is_carried else 0
    )
    return result.sized(typical * gain, peak, max(peak, _WORST_ACTIVATION, x.peak * most_gain * (not x.is_learned)))
