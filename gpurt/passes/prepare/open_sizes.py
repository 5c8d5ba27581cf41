"""Drops the sizes that a Paddle model declares, since Paddle runs it at any others too."""

import onnx_ir as ir

_CHANNEL_AXIS = 1


def open_input_sizes(graph: ir.Graph) -> None:
    """Only an image's channels are taken on trust."""
    for value in graph.inputs:
        if value.shape is not None:
            is_image = len(value.shape) >= 4
            value.shape = ir.Shape(
                [size if is_image and axis == _CHANNEL_AXIS else None for axis, size in enumerate(value.shape)]
            )


def open_output_sizes(graph: ir.Graph) -> None:
    """Other runtimes would hold the model to them."""
    for value in graph.outputs:
        if value.shape is not None and not value.is_graph_input():
            value.shape = ir.Shape([None] * len(value.shape))
