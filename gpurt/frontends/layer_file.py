"""The file that `gpurt.jit.save` writes: a zip archive with no pickle in it.

    layer.json          {"format": "gpurt.layer", "version": 1, "properties": {...}, "functions": {name: entry}}
    graphs/N.onnx       A function's graph. Its constants are extra inputs, after its own.
    weights/N.bin       Little-endian elements in C order, each stored once however many functions use it.

An entry has the graph's number, and for each extra input the weight's number, ONNX element type and shape.
In every graph, the sizes of inputs that have one name are equal.
"""

import hashlib
import json
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from gpurt.frontends import wire
from gpurt.frontends.imported import Imported
from gpurt.frontends.onnx import tensors
from gpurt.frontends.onnx.extent import require_within_limits
from gpurt.frontends.paddle.layer import SavedLayer
from gpurt.graph.copying import as_model, copy_graph
from gpurt.graph.edit import new_constant, redirect, subgraphs, walk
from gpurt.graph.shapes.declared import DeclaredSizes
from gpurt.graph.shapes.inference import OPSET
from gpurt.support.errors import Error
from gpurt.support.files import draft_of
from gpurt.support.specs import Spec

FORMAT, VERSION = "gpurt.layer", 1
_INDEX = "layer.json"


def is_layer_file(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            start = file.read(30 + len(_INDEX))
    except OSError:
        return False
    return start.startswith(b"PK\3\4") and start.endswith(_INDEX.encode())  # The index is the first member.


def write(path: Path, functions: Mapping[str, tuple[ir.Graph, list[Spec]]], properties: Mapping[str, Any]) -> None:
    """Each function is an optimised graph, with the specs of its outputs. An existing file is replaced whole."""
    weights: dict[bytes, tuple[int, np.ndarray]] = {}
    graphs, entries = list[bytes](), {}
    for name, (graph, outputs) in functions.items():
        proto, constants = _as_proto(graph, outputs)
        listed = []
        for array in constants:
            data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
            number, _ = weights.setdefault(hashlib.sha256(data.data).digest(), (len(weights), data))
            listed.append([number, int(ir.DataType.from_numpy(array.dtype)), array.shape])
        entries[name] = {"graph": len(graphs), "weights": listed}
        graphs.append(proto.SerializeToString())
    try:
        index = json.dumps({"format": FORMAT, "version": VERSION, "properties": properties, "functions": entries})
    except (TypeError, ValueError) as error:
        raise Error(f"Properties must be numbers, text, or lists and dicts of those: {error}.") from error
    with draft_of(path, "layer.gpurt") as draft, draft.open("wb") as file:
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr(_INDEX, index)
            for number, content in enumerate(graphs):
                archive.writestr(f"graphs/{number}.onnx", content)
            for number, data in weights.values():
                archive.writestr(f"weights/{number}.bin", data.data)
        file.flush()
        os.fsync(file.fileno())


def _as_proto(source: ir.Graph, outputs: list[Spec]) -> tuple[onnx.ModelProto, list[np.ndarray]]:
    graph = copy_graph(source)
    nodes = list(walk(graph))
    used = (value for node in nodes for value in node.inputs if value is not None)
    constants = {value: value.const_value.numpy() for value in used if value.const_value is not None}
    inner = [value for node in nodes for value in node.outputs]
    inner += [value for node in nodes for body in subgraphs(node).values() for value in body.inputs]
    prefix = "_" * (1 + max((len(value.name or "") for value in graph.inputs), default=0))  # No input's name has it.
    for number, value in enumerate([*constants, *inner]):
        value.name = f"{prefix}{number}"
    for value in constants:
        value.const_value = None
        graph.inputs.append(value)
    proto = ir.to_proto(as_model(graph, source.meta[OPSET]))
    for declared, spec in zip(proto.graph.output, outputs, strict=True):
        declared.doc_string = spec.name  # Outputs may share a name with each other, or with an input.
    return proto, list(constants.values())


def read(path: Path) -> SavedLayer:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(max(each.file_size, each.compress_size) for each in archive.infolist()) > path.stat().st_size:
                raise ValueError("its members are larger than it is")
            if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
                raise ValueError("a member is compressed")
            index = json.loads(archive.read(_INDEX))
            if (index["format"], index["version"]) != (FORMAT, VERSION):
                raise Error(
                    f"{path}: expected {FORMAT} version {VERSION}, found {index['format']} version {index['version']}. "
                    "Upgrade gpurt."
                )
            if len({entry["graph"] for entry in index["functions"].values()}) < len(index["functions"]):
                raise ValueError("functions share a graph")
            weights: dict[int, bytes] = {}
            functions = {name: _function(archive, entry, weights) for name, entry in index["functions"].items()}
            return SavedLayer(functions, dict(index["properties"]))
    except (
        OSError,
        zipfile.BadZipFile,
        DecodeError,
        LookupError,
        ValueError,
        TypeError,
        AttributeError,
        EOFError,
        OverflowError,
        RuntimeError,
    ) as error:
        raise Error(
            f"{path}: expected a whole saved layer, found one that is damaged ({error}). Save it again."
        ) from error


def _function(archive: zipfile.ZipFile, entry: Mapping[str, Any], weights: dict[int, bytes]) -> Imported:
    content = archive.read(f"graphs/{entry['graph']:d}.onnx")
    wire.require_few_nodes(content, wire.ONNX, archive.filename)
    proto = onnx.ModelProto.FromString(content)
    require_within_limits(proto, archive.filename)
    model = ir.serde.deserialize_model(proto)
    if model.functions or not 0 < model.opset_imports.get("", 0) < 2**31:
        raise ValueError("a graph has functions, or no opset")
    if tensors.external(model):
        raise ValueError("a graph names another file")
    if any(graph.initializers for graph in (model.graph, *model.graph.subgraphs())):
        raise ValueError("a graph has weights of its own")
    tensors.load(model, Path(str(archive.filename)))
    for number, element_type, shape in reversed(entry["weights"]):
        if number not in weights:
            weights[number] = archive.read(f"weights/{number:d}.bin")
        array = np.frombuffer(weights[number], ir.DataType(element_type).numpy()).reshape(shape)
        redirect(model.graph.inputs.pop(), new_constant(array))
    for value, declared in zip(model.graph.outputs, proto.graph.output, strict=True):
        value.name = declared.doc_string
    return Imported(model, DeclaredSizes.EXACT)
