"""A model from a frontend as a standard ONNX file."""

import uuid
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

_LARGEST_MESSAGE = 2**31 - 2**24  # Protobuf's limit, less room for the nodes.
# Opset 22 only gave these a further type, and ONNX Runtime 1.32 has no kernels for them from there on.
_STOP_AT_21 = {
    *("GlobalLpPool", "MaxRoiPool", "Multinomial", "RoiAlign"),
    *("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"),
}


def _exists_at_21(node: ir.Node) -> bool:
    if node.domain:
        return True
    return onnx.defs.has(node.op_type, 21) and onnx.defs.get_schema(node.op_type, 21).attributes.keys() >= set(
        node.attributes
    )


def suit_onnx_runtime(model: ir.Model) -> None:
    """Opsets 21 and 23 differ only in added types, ops and attributes, so a model with none of those fits both."""
    nodes = list(model.graph.all_nodes())
    if (
        model.opset_imports[""] == 23
        and any(node.op_type in _STOP_AT_21 for node in nodes)
        and all(map(_exists_at_21, nodes))
    ):
        model.opset_imports[""] = 21


def add_initializer(graph: ir.Graph, array: np.ndarray) -> ir.Value:
    """Under a name that the model cannot have used."""
    tensor = ir.Tensor(np.asarray(array), name=f"gpurt.{uuid.uuid4().hex}")
    value = ir.val(tensor.name, tensor.dtype, tensor.shape, const_value=tensor)
    graph.register_initializer(value)
    return value


def save(model: ir.Model, path: Path) -> None:
    """Weights that are too large for one file go to PATH.data."""
    model.ir_version = max(model.ir_version, 4)  # Before that, an initializer had to be an input too.
    weights = (value for graph in (model.graph, *model.graph.subgraphs()) for value in graph.initializers.values())
    fits = sum(value.const_value.nbytes for value in weights if value.const_value) < _LARGEST_MESSAGE
    ir.save(model, path, format="protobuf", external_data=None if fits else f"{path.name}.data")
