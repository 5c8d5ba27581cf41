"""Padding."""

from collections.abc import Sequence

from onnx_ir import Value

from gpurt.frontends.paddle.lowering.builder import Builder, Integers, Scalar, dtype_of, known
from gpurt.frontends.paddle.lowering.layout import is_channels_last
from gpurt.frontends.paddle.lowering.registry import choose, lowering
from gpurt.frontends.paddle.lowering.scope import Site


@lowering("pad")
def pad(graph: Builder, x: Value, pad_value: Scalar = 0.0, *, paddings: Sequence[int]) -> Value:
    return graph.op("Pad", x, [*paddings[::2], *paddings[1::2]], graph.scalar(pad_value, dtype_of(x)))


_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "edge": "edge", "circular": "wrap"}
# Where ONNX's pads lie among Paddle's, with channels first and with channels last.
# The index past the last is a zero, for the batch and the channels.
_PAD_ORDERS = {
    "pad2d": ([4, 4, 0, 2, 4, 4, 1, 3], [4, 0, 2, 4, 4, 1, 3, 4]),  # Top, bottom, left, right.
    "pad3d": ([6, 6, 4, 2, 0, 6, 6, 5, 3, 1], [6, 4, 2, 0, 6, 6, 5, 3, 1, 6]),  # Left, right, top, bottom, front, back.
}


@lowering("desc:pad2d")
@lowering("pad3d", aliases={"pad_value": "value"})
def pad_image(
    graph: Builder,
    x: Value,
    paddings: Integers,
    *,
    mode: str = "constant",
    pad_value: float = 0.0,
    data_format: str = "NCHW",
    site: Site,
) -> Value:
    order = _PAD_ORDERS[site.operation.type][is_channels_last(data_format)]
    amounts = graph.integers(paddings, 0)
    given = known(amounts)
    pads = graph.op("Gather", amounts, order) if given is None else given[order]
    return graph.op("Pad", x, pads, graph.constant(pad_value, dtype_of(x)), mode=choose("mode", mode, _PAD_MODES))
