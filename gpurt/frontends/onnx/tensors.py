"""Check an ONNX model's tensors against the bytes that are really there, and read those in other files."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import MappingProxyType

import numpy as np
import onnx_ir as ir

from gpurt.frontends.confinement import stays_inside
from gpurt.frontends.formats import LFS_POINTER, map_file, note_file, reject_foreign
from gpurt.graph import limits
from gpurt.support.errors import Error
from gpurt.support.mapped import copied_out

_DATA_FIELDS = ("float_data", "int32_data", "int64_data", "double_data", "uint64_data")


def external(model: ir.Model) -> list[ir.ExternalTensor]:
    return [tensor for tensor, _ in _tensors(model) if isinstance(tensor, ir.ExternalTensor)]


def load(model: ir.Model, path: Path, bulk: Mapping[str, memoryview] = MappingProxyType({})) -> None:
    """`bulk` has the elements that were taken out before the file was parsed."""
    files: dict[str, _DataFile] = {}
    for tensor, holder in _tensors(model):
        if tensor.dtype == ir.DataType.UNDEFINED or any(size < 0 for size in tensor.shape.numpy()):
            raise Error(f"{path}: expected a type and a shape, found {_describe(tensor)}. Export the model again.")
        limits.require_at_most(limits.MOST_RANK, len(tensor.shape), "axes", f"{path}: tensor {tensor.name!r}")
        if isinstance(tensor, ir.ExternalTensor):
            file = _confine(str(tensor.location), path)
            note_file(file)
            if (real := os.path.realpath(file)) not in files:
                files[real] = _DataFile(file)
            tensor = _read(tensor, files[real])
        elif (elements := bulk.get(tensor.doc_string or "")) is not None:
            array = copied_out(elements).view(tensor.dtype.numpy()).reshape(tensor.shape.numpy())
            tensor = ir.Tensor(array, tensor.dtype, name=tensor.name)
        elif isinstance(tensor, ir.TensorProtoTensor):
            tensor = _decode(tensor, path)
        elif isinstance(tensor, ir.StringTensor) and len(tensor.raw) != tensor.size:
            raise Error(
                f"{path}: expected {tensor.size:,} elements for {_describe(tensor)}, found {len(tensor.raw):,}. "
                "Download or export the model again."
            )
        if isinstance(holder, ir.Value):
            holder.const_value = tensor
        else:
            node, name = holder
            node.attributes[name] = ir.AttrTensor(name, tensor)


def _tensors(model: ir.Model) -> Iterator[tuple[ir.TensorProtocol, ir.Value | tuple[ir.Node, str]]]:
    """Each with the initializer that holds it, or with its node and attribute name."""
    for root in (model.graph, *(function.graph for function in model.functions.values())):
        for graph in (root, *root.subgraphs()):
            for value in graph.initializers.values():
                assert value.const_value is not None
                yield value.const_value, value
            for node in graph:
                for attribute in list(node.attributes.values()):
                    if attribute.type == ir.AttributeType.TENSOR and not attribute.is_ref():
                        yield attribute.value, (node, attribute.name)  # as_tensor() fails on one with no type.


def _describe(tensor: ir.TensorProtocol) -> str:
    return f"tensor {tensor.name!r} ({tensor.dtype.name} {list(tensor.shape.numpy())})"


def _decode(tensor: ir.TensorProtoTensor, path: Path) -> ir.Tensor:
    """Decode once: a TensorProtoTensor copies on every read, and keeps the whole parsed file alive."""
    has_data = tensor.raw.HasField("raw_data") or any(getattr(tensor.raw, field) for field in _DATA_FIELDS)
    try:
        if tensor.size and not has_data:  # onnx_ir would make zeros of any declared size.
            raise ValueError("none at all")
        return ir.Tensor(tensor.numpy(), tensor.dtype, name=tensor.name)
    except (ValueError, TypeError, AssertionError, OverflowError) as error:
        raise Error(
            f"{path}: expected {tensor.size:,} elements for {_describe(tensor)}, found other data ({error}). "
            "Download or export the model again."
        ) from error


def _confine(location: str, model: Path) -> Path:
    file = model.parent / location
    if not stays_inside(location, model.parent, model):
        raise Error(
            f"{model}: expected external data inside the model's folder, found {location!r}, which leads out of it. "
            "Put the data beside the model."
        )
    if not os.path.isfile(file):
        raise Error(f"{model}: expected its weights in {file}, found no such file. Copy it along with the model.")
    return file


class _DataFile:
    """Tensors may share a part of the file, which is then read once. They may not multiply its size."""

    def __init__(self, path: Path) -> None:
        self.path, self.content = path, map_file(path)
        self._parts: dict[tuple[int, int], np.ndarray] = {}
        self._allowance = 2 * len(self.content)

    def part(self, start: int, nbytes: int) -> np.ndarray:
        if (start, nbytes) not in self._parts:
            self._allowance -= nbytes
            if self._allowance < 0:
                raise Error(
                    f"{self.path}: expected tensors that fit in its {len(self.content):,} bytes, "
                    "found many that overlap. Download or export the model again."
                )
            # A view of the mapped file would change, or crash the process, when the model is exported again.
            self._parts[start, nbytes] = np.fromfile(self.path, np.uint8, nbytes, offset=start)
        return self._parts[start, nbytes]


def _read(tensor: ir.ExternalTensor, source: _DataFile) -> ir.TensorProtocol:
    content, file = source.content, source.path
    if tensor.dtype == ir.DataType.STRING:
        raise Error(f"{file}: expected numbers in external data, found {_describe(tensor)}. Export the model again.")
    start = tensor.offset or 0
    fits = tensor.length in (None, tensor.nbytes) and 0 <= start <= len(content) - tensor.nbytes
    # Weights may begin with any bytes, so only a long signature counts against a file that is large enough.
    if not fits or content[: len(LFS_POINTER)] == LFS_POINTER:
        reject_foreign(content, str(file), "the weights of an ONNX model")
        raise Error(
            f"{file}: expected {tensor.nbytes:,} bytes at offset {start:,} for {_describe(tensor)}, found a declared "
            f"length of {tensor.length} in a file of {len(content):,} bytes. Download or export the model again."
        )
    data = source.part(start, tensor.nbytes)
    if tensor.dtype.bitwidth < 8:
        return ir.PackedTensor(data, tensor.dtype, shape=tensor.shape, name=tensor.name)
    array = data.view(tensor.dtype.numpy()).reshape(tensor.shape.numpy())
    return ir.Tensor(array, tensor.dtype, name=tensor.name)
