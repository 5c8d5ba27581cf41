"""Shape arithmetic: the elements of small integer tensors that follow from sizes alone."""

import functools
import operator
from collections.abc import Callable

import numpy as np

from gpurt.graph import dims
from gpurt.graph.dims import Dim, static
from gpurt.graph.facts import BOOL, Operation, content, facts
from gpurt.graph.geometry.slices import Cut, slice_cuts, split_cuts

# Of one number. Otherwise a few dozen squarings would make a polynomial that fills the memory.
_MOST_TERMS, _MOST_FACTORS = 256, 32


def _truncated_quotient(a: Dim, b: Dim) -> Dim:
    def magnitude(number: Dim) -> Dim:
        return dims.maximum(number, -number)

    quotient = dims.floor_div(magnitude(a), magnitude(b))
    return dims.select(dims.equal(dims.less(a, 0), dims.less(b, 0)), quotient, -quotient)


_SCALAR: dict[str, Callable[..., Dim]] = {
    "Abs": lambda a: dims.maximum(a, -a),
    "Add": operator.add,
    "And": dims.minimum,
    "Div": _truncated_quotient,
    "Equal": dims.equal,
    "Greater": lambda a, b: dims.less(b, a),
    "GreaterOrEqual": lambda a, b: dims.at_most(b, a),
    "Less": dims.less,
    "LessOrEqual": dims.at_most,
    "Max": lambda *numbers: functools.reduce(dims.maximum, numbers),
    "Min": lambda *numbers: functools.reduce(dims.minimum, numbers),
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Not": lambda a: 1 - a,
    "Or": dims.maximum,
    "Sub": operator.sub,
    "Where": dims.select,
}
_COMBINED = {"ReduceMax": "Max", "ReduceMin": "Min", "ReduceSum": "Add"}


def _each(function: Callable[..., Dim], arrays: list[np.ndarray]) -> np.ndarray:
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), dtype=object)


def _cut(array: np.ndarray, cuts: list[Cut]) -> np.ndarray:
    for cut in cuts:
        array = array.take(static(cut.start) + cut.step * np.arange(static(cut.size)), cut.axis)
    return array


def _compute(operation: Operation, inputs: list[np.ndarray]) -> list[np.ndarray] | None:
    first, shape = inputs[0], [static(size) for size in operation.output_shape()]
    parameters_are_fixed = all(operation.constant(index) is not None for index in operation.indices[1:])
    match operation.op_type:
        case "Cast" if operation.output_dtype() == BOOL:
            return [_each(lambda a: 1 - dims.equal(a, 0), inputs)]
        case "Cast" | "Identity" | "Reshape" | "Flatten" | "Squeeze" | "Unsqueeze":
            return [first.reshape(shape)]
        case "Concat":
            return [np.concatenate(inputs, operation.axis(0))]
        case "Expand":
            return [np.broadcast_to(first, shape)]
        case "Gather" if parameters_are_fixed:
            return [np.asarray(first.take(operation.fixed(1), operation.axis(0)), dtype=object)]
        case "Mod" if operation.attribute("fmod"):
            return [_each(lambda a, b: a - _truncated_quotient(a, b) * b, inputs)]
        case "Mod":
            return [_each(lambda a, b: a - dims.floor_div(a, b) * b, inputs)]
        case "ReduceProd" if np.prod(shape) == 1:
            return [np.full(shape, dims.product(first.ravel()), dtype=object)]
        case "ReduceMax" | "ReduceMin" | "ReduceSum" as op_type if np.prod(shape) == 1 and first.size:
            return [np.full(shape, functools.reduce(_SCALAR[_COMBINED[op_type]], first.ravel()), dtype=object)]
        case "Slice" if parameters_are_fixed:
            return [_cut(first, slice_cuts(operation))]
        case "Split" if parameters_are_fixed:
            return [_cut(first, [cut]) for cut in split_cuts(operation)]
        case "Transpose":
            return [first.transpose(operation.attribute("perm"))]
        case op_type if op_type in _SCALAR:
            return [_each(_SCALAR[op_type], inputs)]
    return None


def _may_wrap(number: Dim, dtype: np.dtype) -> bool:
    """Sizes fit in 32 bits, so exact arithmetic gives what the op would unless a large constant is mixed in."""
    limits = np.iinfo(dtype)
    if not isinstance(number, dims.Expression):
        return not limits.min <= number <= limits.max
    if len(number.terms) > _MOST_TERMS or max(map(len, number.terms)) > _MOST_FACTORS:
        return True
    return any(abs(coefficient) > limits.max >> 15 for coefficient in number.terms.values())


def derive_contents(operation: Operation) -> None:
    """Records the outputs' elements, if all the inputs' are known and the op is one of shape arithmetic."""
    outputs = [facts(value) for value in operation.node.outputs]
    if not all(known.is_small_integer and known.dtype in (np.int64, np.int32, BOOL) for known in outputs):
        return
    inputs = [array for index in operation.indices if (array := content(operation.value(index))) is not None]
    if inputs and len(inputs) == len(operation.indices):
        for known, array in zip(outputs, _compute(operation, inputs) or [], strict=False):
            if known.dtype in (None, BOOL) or not any(
                _may_wrap(number, np.dtype(known.dtype)) for number in array.flat
            ):
                known.content = array
