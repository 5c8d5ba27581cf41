"""Takes the large tensors' elements out of an ONNX file before it is parsed, since protobuf would copy them twice."""

import math
import secrets
from collections.abc import Mapping

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from gpurt.frontends import wire
from gpurt.graph import limits

LEAST_BYTES = 16 << 10
_TO_TENSORS: wire.Layout = {
    "file": {7: "graph"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph"},
}
_FLOAT_DATA, _RAW_DATA = 4, 9
_DESCRIBING_FIELDS = {"dims", "data_type", "name", "doc_string", "metadata_props"}
_MOST_TENSOR_FIELDS = 256


def without_bulk(content: memoryview) -> tuple[bytes, Mapping[str, memoryview]]:
    """The rest of the file, and the elements by the `doc_string` that their tensor now has.

    Whatever is unusual or damaged stays in, for the parser and the checks to judge.
    """
    taken: dict[str, memoryview] = {}
    return _slimmed(content, "file", 0, taken), taken


def _slimmed(message: memoryview, kind: str, depth: int, taken: dict[str, memoryview]) -> bytes:
    if kind == "tensor":
        return _emptied(message, taken)
    parts: list[bytes | memoryview] = []
    done = 0
    for number, first, last in wire.fields(message, 0, len(message)):
        inner = _TO_TENSORS[kind].get(number)
        if inner is None or last - first < LEAST_BYTES or depth > limits.MOST_NESTING:
            continue
        if (start := _start_of_length(message, first, last)) is not None:
            slim = _slimmed(message[first:last], inner, depth + (inner == "graph"), taken)
            parts += [message[done:start], _as_varint(len(slim)), slim]
            done = last
    return b"".join([*parts, message[done:]])


def _emptied(message: memoryview, taken: dict[str, memoryview]) -> bytes:
    found = []
    for count, field in enumerate(wire.fields(message, 0, len(message))):
        if count > _MOST_TENSOR_FIELDS:
            return bytes(message)
        if field[0] in (_FLOAT_DATA, _RAW_DATA):
            found.append(field)
    if len(found) != 1 or (start := _start_of_length(message, *found[0][1:])) is None:
        return bytes(message)
    number, first, last = found[0]
    try:
        tensor = onnx.TensorProto.FromString(b"".join([message[:start], b"\0", message[last:]]))
        tensor.ClearField("raw_data")
        dtype = ir.DataType(tensor.data_type)
        fits = dtype.bitwidth >= 8 and math.prod(tensor.dims) * dtype.bitwidth == 8 * (last - first)
    except (DecodeError, ValueError, TypeError):
        return bytes(message)
    if tensor.data_location == onnx.TensorProto.DEFAULT:
        tensor.ClearField("data_location")
    is_plain = all(field.name in _DESCRIBING_FIELDS for field, _ in tensor.ListFields())
    if not fits or not is_plain or (number == _FLOAT_DATA and dtype != ir.DataType.FLOAT):
        return bytes(message)
    tensor.doc_string = secrets.token_hex()  # No tensor of the file can have it.
    taken[tensor.doc_string] = message[first:last]
    return tensor.SerializeToString()


def _start_of_length(message: memoryview, first: int, last: int) -> int | None:
    """Of the field with this extent. None if the writer padded it."""
    length = _as_varint(last - first)
    return first - len(length) if message[first - len(length) : first] == length else None


def _as_varint(number: int) -> bytes:
    shifts = range(0, max(number.bit_length(), 1), 7)
    return bytes(number >> shift & 127 | 128 * (shift != shifts[-1]) for shift in shifts)
