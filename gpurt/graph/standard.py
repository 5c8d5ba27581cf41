"""A model from a frontend as a standard ONNX file."""

from pathlib import Path

import onnx_ir as ir

_LARGEST_MESSAGE = 2**31 - 2**24  # Protobuf's limit, less room for the nodes.


def weight_bytes(model: ir.Model) -> int:
    graphs = (model.graph, *model.graph.subgraphs())
    return sum(value.const_value.nbytes for each in graphs for value in each.initializers.values() if value.const_value)


def fits_in_one_file(model: ir.Model) -> bool:
    return weight_bytes(model) < _LARGEST_MESSAGE


def forget_output_sizes(model: ir.Model) -> None:
    """Paddle's declared sizes are only advice, and other runtimes would hold the model to them."""
    for value in model.graph.outputs if model.producer_name == "paddle" else ():
        if value.shape is not None and not value.is_graph_input():
            value.shape = ir.Shape([None] * len(value.shape))


def save(model: ir.Model, path: Path) -> None:
    """Weights that are too large for one file go to PATH.data."""
    ir.save(model, path, format="protobuf", external_data=None if fits_in_one_file(model) else f"{path.name}.data")
