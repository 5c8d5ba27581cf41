"""Parse an ONNX file, and put it in the one shape that the rest of gpurt expects."""

from collections.abc import Mapping
from pathlib import Path

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError
from onnx_ir.passes import common as passes

from gpurt.frontends import wire
from gpurt.frontends.formats import map_file
from gpurt.frontends.naming import listing
from gpurt.frontends.onnx import tensors
from gpurt.frontends.onnx.bulk import without_bulk
from gpurt.frontends.onnx.extent import require_within_limits
from gpurt.frontends.onnx.upgrade import OLDEST_OPSET, upgrade
from gpurt.graph.collector import no_full_collections
from gpurt.graph.faults import reading
from gpurt.support.errors import Error
from gpurt.support.mapped import forget_pages

_LARGEST_FILE = 2**31 - 1


@no_full_collections()
def read_onnx(path: Path, content: bytes | None = None, *, lies_at_path: bool = False) -> ir.Model:
    """Given `content`, the path names it in messages. It may have external data only if it `lies_at_path`."""
    with reading(path):
        return _read(path, content, lies_at_path or content is None)


def _read(path: Path, content: bytes | None, has_folder: bool) -> ir.Model:
    model, bulk = _parse(path, content)
    if not has_folder and tensors.external(model):
        raise Error(f"{path}: expected all weights inside it, found some in other files. Load the model by its path.")
    _require_opset(model, path)
    tensors.load(model, path, bulk)
    try:
        _inline(model)
        passes.RemoveInitializersFromInputsPass()(model)
        _require_connected(model, path)
        model.graph.sort()
        upgrade(model)
    except (ValueError, RuntimeError, ir.passes.InvariantError, onnx.shape_inference.InferenceError) as error:
        reason = error.__cause__ or error
        raise Error(f"{path}: expected a valid ONNX graph, found: {reason}. Export the model again.") from error
    for value in (*model.graph.inputs, *model.graph.outputs):
        if not isinstance(value.name, str):
            raise Error(f"{path}: expected a name for each input and output, found {value.name!r}. Export it again.")
        if value.shape is not None:
            value.shape = ir.Shape([None if _is_open(size) else size for size in value.shape])
    _name_nodes(model)
    return model


def _name_nodes(model: ir.Model) -> None:
    """ONNX lets a node go unnamed, but messages and `keep_fp32` need a name."""
    nodes = list(model.graph.all_nodes())
    taken = {node.name for node in nodes}
    for number, node in enumerate(nodes):
        if not node.name:
            name = f"{node.op_type}:{next((value.name for value in node.outputs if value.name), '')}"
            node.name = f"{name}:{number}" if name in taken else name
            taken.add(node.name)


def external_locations(path: Path) -> list[str]:
    """The files that hold the model's weights, relative to its folder."""
    return sorted({str(tensor.location) for tensor in tensors.external(_parse(path)[0])})


def _parse(path: Path, content: bytes | None = None) -> tuple[ir.Model, Mapping[str, memoryview]]:
    whole = map_file(path) if content is None else memoryview(content)
    if (size := len(whole)) > _LARGEST_FILE:
        raise Error(f"{path}: expected an ONNX file under 2 GiB, found {size:,} bytes. Export it with external data.")
    wire.require_few_nodes(whole, wire.ONNX, path)
    content, bulk = without_bulk(whole)
    forget_pages(whole)
    damaged = f"{path}: expected a whole ONNX model, found one that is cut or damaged ({size:,} bytes"
    try:
        proto = onnx.ModelProto.FromString(content)
    except DecodeError as error:
        raise Error(f"{damaged}). Download or export it again.") from error
    del content  # Decoding the weights makes a second copy of them, and this would be a third.
    require_within_limits(proto, path)
    if not proto.graph.output or not proto.opset_import:
        missing = "opset" if proto.graph.output else "graph outputs"
        raise Error(f"{damaged}, no {missing}). Download or export it again.")
    try:
        for sparse in proto.graph.sparse_initializer:
            # onnx_ir would drop these, and leave their readers with no value.
            raise Error(f"{path}: expected dense weights, found sparse {sparse.values.name!r}. Export them dense.")
        return ir.serde.deserialize_model(proto), bulk
    except (ir.serde.SerdeError, ValueError) as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise Error(f"{damaged}; {cause}). Download or export it again.") from error


def _require_opset(model: ir.Model, path: Path) -> None:
    imports = model.opset_imports
    if "ai.onnx" in imports:
        imports[""] = imports.pop("ai.onnx")
    for domain, version in imports.items():
        if not isinstance(domain, str) or not 0 <= version < 2**31:
            raise Error(f"{path}: expected an opset, found {domain!r} of version {version}. Export the model again.")
    if imports.get("", OLDEST_OPSET) < OLDEST_OPSET:
        raise Error(
            f"{path}: expected ONNX opset {OLDEST_OPSET} or later, found {imports['']}. Export it with a newer opset."
        )


def _inline(model: ir.Model) -> None:
    if not model.functions:
        return
    for function in model.functions.values():
        # ONNX lets a function import another opset only where its ops mean the same in both.
        for domain, version in function.opset_imports.items():
            function.opset_imports[domain] = model.opset_imports.setdefault(domain, version)
    passes.InlinePass()(model)
    model.functions.clear()


def _require_connected(model: ir.Model, path: Path) -> None:
    used = [value for node in model.graph.all_nodes() for value in node.inputs if value is not None]
    used += [value for graph in model.graphs() for value in graph.outputs]
    loose = {
        repr(value.name)
        for value in used
        if value.producer() is None and not value.is_graph_input() and not value.is_initializer()
    }
    if loose:
        raise Error(f"{path}: expected every value to have a source, found none for {listing(loose)}. Export it again.")


def _is_open(size: int | ir.SymbolicDim) -> bool:
    # Exporters write these for "any size". Read as names, they would make all such sizes equal.
    return size < 0 if isinstance(size, int) else size.value in ("", "?", "-1", "None")
