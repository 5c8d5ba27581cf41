"""Products and embeddings with weights of a few bits, which have a scale for each block."""

import numpy as np
import onnx_ir as ir

from gpurt.graph.facts import FLOATS, from_front
from gpurt.graph.packed import PACKED_GATHER, STAYS_PACKED, UNPACK
from gpurt.numpy_ops.linear.packed import pack_fields, unpack_fields, unpack_weights
from gpurt.passes.contrib.spelling import Speller, spelling

_INT64 = int(ir.DataType.INT64)


def _bits(op: Speller) -> int:
    if (bits := op.attribute("bits", 4)) not in (2, 4, 8):
        raise ValueError(f"weights of {bits} bits are not implemented")
    return bits


@spelling("MatMulNBits")
def matmul_n_bits(op: Speller) -> ir.Value:
    op.refuse_options("weight_prepacked")
    op.refuse_inputs(4)
    (k, n, block), bits = map(op.attribute, ("K", "N", "block_size")), _bits(op)
    blocks = -(-k // block)
    packed, scales, zeros = op.fixed(1).reshape(n, blocks * block * bits // 8), op.fixed(2).reshape(n, blocks), None
    if op.has(3):
        zeros = op.fixed(3).reshape(n, -1)
        zeros = (unpack_fields(zeros, bits)[:, :blocks] if zeros.dtype == np.uint8 else zeros).reshape(n, blocks)
    weight: ir.Value | np.ndarray
    if op.node.meta.get(STAYS_PACKED) and block % 8 == 0 and scales.dtype in FLOATS:
        weight = op(UNPACK, packed, scales, zeros, bits=bits, depth=k)
    else:
        weight = unpack_weights(packed, scales, zeros, bits=bits, depth=k)  # type: ignore[arg-type]
    return op.plus(op("MatMul", op.value(0), weight), 5)


def _unsigned(op: Speller) -> tuple[np.ndarray, np.ndarray, int]:
    """The weights and their zero points, one to a byte, and how many bits they need."""
    data, scales = op.fixed(0), op.fixed(2)
    if data.dtype == np.uint8:
        bits = _bits(op)
        zeros = unpack_fields(op.fixed(3), bits)[..., : scales.shape[-1]] if op.has(3) else np.uint8(1 << bits - 1)
        return unpack_fields(data, bits), np.asarray(zeros), bits
    if data.dtype.name not in ("int4", "uint4"):
        raise ValueError(f"weights of type {data.dtype} are not implemented")
    shift, zeros = 8 * (data.dtype.name == "int4"), op.fixed(3) if op.has(3) else np.zeros(())
    fields, zeros = (np.asarray(each.astype(np.int8) + shift).astype(np.uint8) for each in (data, zeros))
    return fields, zeros, 4


@spelling("GatherBlockQuantized")
def gather_block_quantized(op: Speller) -> ir.Value:
    """An index that is out of range gives zeros."""
    (fields, zeros, bits), scales, block = _unsigned(op), op.fixed(2), op.attribute("block_size", 128)
    axis = from_front(op.attribute("gather_axis", 0), fields.ndim)
    along = from_front(op.attribute("quantize_axis", 1), fields.ndim)
    count, width = fields.shape[axis], fields.shape[along]
    if (
        op.node.meta.get(STAYS_PACKED)
        and (fields.ndim, axis, along) == (2, 0, 1)
        and 8 <= block <= 8 * width
        and block % 8 == 0
    ):
        packed = pack_fields(np.pad(fields, [(0, 0), (0, -width % block)]), bits)
        own_zeros = np.broadcast_to(zeros, scales.shape) if (zeros != 1 << bits - 1).any() else None
        return op(PACKED_GATHER, op.value(1), packed, scales, own_zeros, bits=bits, depth=width)
    indices = op("Cast", op.value(1), to=_INT64)
    is_inside = op("And", op("GreaterOrEqual", indices, np.array(-count)), op("Less", indices, np.array(count)))
    scale, zero = (np.take(x, np.arange(width) // block, along) if x.ndim else x for x in (scales, zeros))
    table = ((fields.astype(np.float32) - zero) * scale).astype(scales.dtype)
    rows = op("Gather", table, op("Where", is_inside, indices, np.array(0)), axis=axis)
    later = [-1 - index for index in range(fields.ndim - 1 - axis)]
    return op("Where", op("Unsqueeze", is_inside, later) if later else is_inside, rows, np.zeros((), scales.dtype))
