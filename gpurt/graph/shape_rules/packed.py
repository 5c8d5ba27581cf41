"""gpurt's own ops for packed weights."""

import numpy as np

from gpurt.graph.dims import Dim, at_most, equal
from gpurt.graph.facts import FLOAT32, Facts, Operation
from gpurt.graph.packed import PACKED_GATHER, PACKED_MATMUL, UNPACK
from gpurt.graph.shape_rules.registry import agreed, require_shape, result, rule


def _columns(operation: Operation, first: int) -> Dim:
    """`first` is the input that holds the bytes."""
    (columns, nbytes), (_, blocks) = operation.shape(first), operation.shape(first + 1)
    bits, depth = operation.attribute("bits"), operation.attribute("depth")
    for index in (first + 1, first + 2):
        require_shape(operation, index, [columns, blocks], "a scale and a zero point for each block")
    fits = equal(nbytes % (blocks * bits), 0) * at_most(0, depth) * at_most(depth * bits, nbytes * 8)
    operation.require(fits * int(operation.dtype(first) == np.uint8), "bytes that hold whole blocks of all its weights")
    return columns


@rule(UNPACK)
def unpack(operation: Operation) -> Facts:
    return result(operation, [operation.attribute("depth"), _columns(operation, 0)], operation.dtype(1))


@rule(PACKED_MATMUL)
def packed_matmul(operation: Operation) -> Facts:
    *rows, depth = operation.shape()
    agreed(operation, [depth, operation.attribute("depth")], "as many columns on the left as rows on the right")
    return result(operation, [*rows, _columns(operation, 1)], FLOAT32 if operation.attribute("output_dtype") else None)


@rule(PACKED_GATHER)
def packed_gather(operation: Operation) -> Facts:
    _columns(operation, 1)
    return result(operation, [*operation.shape(), operation.attribute("depth")], operation.dtype(2))
