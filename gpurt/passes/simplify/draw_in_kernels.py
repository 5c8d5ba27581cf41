"""Spells random numbers as a hash of each element's index, so that the host draws only one number for each call."""

import math
from functools import partial

import numpy as np
import onnx_ir as ir

from gpurt.graph.edit import apply, replace, walk
from gpurt.graph.facts import FLOAT32, FLOATS, Operation, facts

_OPS = ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
# The constants of the generator SplitMix64.
_STEP = 0x9E3779B97F4A7C15
_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1))


def draw_in_kernels(graph: ir.Graph) -> None:
    """A node with a seed stays on the host, so that it gives the same numbers on every device."""
    for node in walk(graph):
        if node.op_type in _OPS and "seed" not in node.attributes:
            known = facts(node.outputs[0])
            if known.dtype in FLOATS and known.shape is not None and not known.is_small:
                replace(node, _draw(Operation(node)))


def _word(number: int) -> np.ndarray:
    return np.array(number, np.uint64)


def _random_words(node: ir.Node, shape: ir.Value | np.ndarray) -> ir.Value:
    op, to_words = partial(apply, node), int(ir.DataType.UINT64)
    start = op("RandomUniform", shape=[1], high=2.0**53, dtype=int(ir.DataType.DOUBLE))
    indices = op("Range", np.array(0), op("ReduceProd", shape, keepdims=0), np.array(1))
    words = op("Mul", op("Add", op("Cast", indices, to=to_words), op("Cast", start, to=to_words)), _word(_STEP))
    for shift, factor in _ROUNDS:
        words = op("Mul", op("BitwiseXor", words, op("Div", words, _word(1 << shift))), _word(factor))
    return words


def _draw(operation: Operation) -> ir.Value:
    op = partial(apply, operation.node)
    shape = op("Shape", operation.value(0)) if operation.has(0) else np.array(operation.attribute("shape"), np.int64)
    words = _random_words(operation.node, shape)

    def linear(x: ir.Value, factor: float, offset: float) -> ir.Value:
        return op("Add", op("Mul", x, np.array(factor, FLOAT32)), np.array(offset, FLOAT32))

    def field(first: int, bits: int) -> ir.Value:
        masked = op("BitwiseAnd", op("Div", words, _word(1 << first)), _word((1 << bits) - 1))
        return op("Cast", masked, to=int(ir.DataType.FLOAT))

    if "Uniform" in operation.op_type:
        low, high = operation.attribute("low", 0.0), operation.attribute("high", 1.0)
        values = linear(field(0, 24), (high - low) / 2**24, low)
    else:  # Box and Muller's transform. The logarithm never meets 0.
        radius = op("Sqrt", linear(op("Log", linear(field(24, 40), 2**-40, 2**-40)), -2, 0))
        standard = op("Mul", radius, op("Cos", linear(field(0, 24), 2 * math.pi / 2**24, -math.pi)))
        values = linear(standard, operation.attribute("scale", 1.0), operation.attribute("mean", 0.0))
    values = op("Cast", values, to=int(ir.DataType.from_numpy(operation.output_dtype())))
    return op("Reshape", values, shape, allowzero=1)
