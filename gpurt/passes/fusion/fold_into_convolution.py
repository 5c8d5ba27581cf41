"""Moves a constant scale or shift of each output channel, such as a batch norm's, into a convolution's weights."""

import ml_dtypes
import numpy as np
import onnx_ir as ir

from gpurt.graph.edit import new_constant, only_user, other_input, replace, walk
from gpurt.graph.facts import Operation, constant
from gpurt.graph.shapes.inference import has_exact_shapes


def fold_into_convolution(graph: ir.Graph) -> None:
    for node in walk(graph):
        if node.op_type in ("Conv", "ConvTranspose") and has_exact_shapes(node):
            operation = Operation(node)
            if all(operation.constant(index) is not None for index in operation.indices[1:]):
                while _absorb_next(operation):
                    pass


def _absorb_next(operation: Operation) -> bool:
    node, result = operation.node, operation.node.outputs[0]
    user = only_user(result, "Mul", "Add", "Sub", "Div")
    if user is None or (user.op_type in ("Sub", "Div") and user.inputs[0] is not result):
        return False
    terms = _by_channel(operation, constant(other_input(user, result)))
    if terms is None:
        return False
    weight = operation.fixed(1)
    bias = operation.fixed(2).astype(np.float64) if operation.has(2) else np.zeros(len(terms))
    with np.errstate(all="ignore"):
        if user.op_type in ("Mul", "Div"):
            factors = terms if user.op_type == "Mul" else 1 / terms
            exact = _scaled(operation, factors)
            weight, bias = exact.astype(weight.dtype), bias * factors
            if 0 < np.abs(exact).max(initial=0) < float(ml_dtypes.finfo(weight.dtype).smallest_normal):
                return False
        else:
            bias = bias + terms if user.op_type == "Add" else bias - terms
        bias = bias.astype(weight.dtype)
    if not (np.isfinite(weight).all() and np.isfinite(bias).all()):
        return False
    node.resize_inputs(3)
    node.replace_input_with(1, new_constant(weight))
    node.replace_input_with(2, new_constant(bias))
    replace(user, result)
    return True


def _by_channel(operation: Operation, array: np.ndarray | None) -> np.ndarray | None:
    shape = operation.output_shape()
    if array is None or array.ndim > len(shape):
        return None
    batch, channels, *sides = (1,) * (len(shape) - array.ndim) + array.shape
    if any(size != 1 for size in (batch, *sides)) or channels not in (1, shape[1]):
        return None
    assert isinstance(shape[1], int)
    return np.broadcast_to(array.astype(np.float64).ravel(), shape[1])


def _scaled(operation: Operation, factors: np.ndarray) -> np.ndarray:
    weight, groups = operation.fixed(1), operation.attribute("group", 1)
    if operation.op_type == "Conv":
        return weight * factors.reshape(-1, *[1] * (weight.ndim - 1))
    by_group = weight.reshape(groups, len(weight) // groups, weight.shape[1], -1)
    return (by_group * factors.reshape(groups, 1, -1, 1)).reshape(weight.shape)
