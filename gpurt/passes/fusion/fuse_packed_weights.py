"""Keeps weights of a few bits packed for the kernels, which would else get them widened at load."""

import ml_dtypes
import numpy as np
import onnx_ir as ir

from gpurt.graph.edit import apply, producer, readers, replace, walk, without_casts
from gpurt.graph.facts import FLOATS, Operation
from gpurt.graph.packed import PACKED_MATMUL, STAYS_PACKED, UNPACK
from gpurt.graph.shapes.inference import has_exact_shapes
from gpurt.numpy_ops.linear.packed import pack_fields

_NIBBLES = {np.dtype(ml_dtypes.int4): 8, np.dtype(ml_dtypes.uint4): 0}  # What makes each unsigned.


def keep_weights_packed(graph: ir.Graph) -> None:
    for node in walk(graph):
        if node.op_type in ("MatMulNBits", "GatherBlockQuantized"):
            node.meta[STAYS_PACKED] = True
        elif node.op_type == "DequantizeLinear" and not node.domain and _is_in_blocks(operation := Operation(node)):
            (depth, _), block, shift = operation.shape(), operation.attribute("block_size"), _NIBBLES[operation.dtype()]
            assert isinstance(depth, int)
            fields = np.pad(operation.fixed(0).T.astype(np.int8) + shift, [(0, 0), (0, -depth % block)])
            scales = operation.fixed(1).T
            zeros = operation.fixed(2).T.astype(np.int8) if operation.has(2) else np.zeros(scales.shape, np.int8)
            unsigned = None if shift and not zeros.any() else (zeros + shift).astype(np.uint8)
            replace(node, apply(node, UNPACK, pack_fields(fields, 4), scales, unsigned, bits=4, depth=depth))


def _is_in_blocks(operation: Operation) -> bool:
    """Whether it gives MatMuls their 4-bit weights, with a scale for each block along K."""
    block, result = operation.attribute("block_size", 0), operation.node.outputs[0]
    if block <= 0 or block % 8 or any(operation.constant(index) is None for index in operation.indices):
        return False
    weight, scales = operation.fixed(0), operation.fixed(1)
    if weight.dtype not in _NIBBLES or weight.ndim != 2 or operation.attribute("axis", 1) not in (0, -2):
        return False
    fits = (
        scales.shape == (-(-len(weight) // block), weight.shape[1])
        and scales.dtype in FLOATS
        and block <= 8 * len(weight)
    )
    fits = fits and (not operation.has(2) or (operation.dtype(2), operation.shape(2)) == (weight.dtype, scales.shape))
    is_weight = all(user.op_type == "MatMul" and user.inputs[0] is not result for user in readers(result))
    return fits and is_weight and not operation.attribute("output_dtype")


def fuse_packed_weights(graph: ir.Graph) -> None:
    """Once precision is lowered."""
    for node in walk(graph):
        if node.op_type == "MatMul" and has_exact_shapes(node):
            product = Operation(node)
            if (unpacking := producer(without_casts(product.value(1)), UNPACK)) is not None:
                attributes = product.attributes() | Operation(unpacking).attributes()
                replace(node, apply(node, PACKED_MATMUL, product.value(0), *unpacking.inputs, **attributes))
