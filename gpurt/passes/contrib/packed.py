"""Products and embeddings with weights of a few bits, which have a scale for each block."""

import numpy as np
import onnx_ir as ir

from gpurt.graph.facts import FLOATS, from_front
from gpurt.graph.packed import STAYS_PACKED, UNPACK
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
    """A table's rows are gathered as bytes, and then widened. An index that is out of range gives zeros."""
    (fields, zeros, bits), scales, block = _unsigned(op), op.fixed(2), op.attribute("block_size", 128)
    axis, along = (
        from_front(op.attribute(name, x), fields.ndim) for name, x in (("gather_axis", 0), ("quantize_axis", 1))
    )
    indices, count, width = op("Cast", op.value(1), to=_INT64), fields.shape[axis], fields.shape[along]
    is_inside = op("And", op("GreaterOrEqual", indices, np.array(-count)), op("Less", indices, np.array(count)))
    indices = op("Where", is_inside, indices, np.array(0))
    if (fields.ndim, axis, along) != (2, 0, 1) or width % block or block % 8:
        scale, zero = (np.take(x, np.arange(width) // block, along) if x.ndim else x for x in (scales, zeros))
        rows = op("Gather", ((fields.astype(np.float32) - zero) * scale).astype(scales.dtype), indices, axis=axis)
        later = [-1 - index for index in range(fields.ndim - 1 - axis)]
        return op("Where", op("Unsqueeze", is_inside, later) if later else is_inside, rows, np.zeros((), scales.dtype))

    def looked_up(table: np.ndarray) -> ir.Value:
        """Its last axes are a block, a byte, and a field of that byte."""
        shape = op("Concat", op("Shape", indices), [width // block, block * bits // 8, 8 // bits], axis=0)
        return op("Expand", op("Gather", table.reshape(count, width // block, -1, 1), indices), shape)

    def as_float(integers: ir.Value) -> ir.Value:
        return op("Cast", integers, to=int(ir.DataType.from_numpy(scales.dtype)))

    shifted = op("Div", looked_up(pack_fields(fields, bits)), (1 << np.arange(0, 8, bits)).astype(np.uint8))
    levels = as_float(op("BitwiseAnd", shifted, np.array((1 << bits) - 1, np.uint8)))
    centred = op("Sub", levels, as_float(looked_up(zeros)) if zeros.ndim else zeros.astype(scales.dtype))
    rows = op("Mul", centred, looked_up(scales))
    rows = op("Where", op("Unsqueeze", is_inside, [-3, -2, -1]), rows, np.zeros((), scales.dtype))
    return op("Reshape", rows, op("Concat", op("Shape", indices), [width], axis=0), allowzero=1)
