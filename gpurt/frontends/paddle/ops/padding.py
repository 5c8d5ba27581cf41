"""Padding."""

from collections.abc import Sequence

from onnx_ir import Value

from gpurt.frontends.paddle.lowering.builder import Builder, Integers, Scalar, dtype_of, known
from gpurt.frontends.paddle.lowering.layout import is_channels_last
from gpurt.frontends.paddle.lowering.registry import choose, lowering


@lowering("pad")
def pad(graph: Builder, x: Value, pad_value: Scalar = 0.0, *, paddings: Sequence[int]) -> Value:
    return graph.op("Pad", x, [*paddings[::2], *paddings[1::2]], graph.scalar(pad_value, dtype_of(x)))


_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "edge": "edge", "circular": "wrap"}


@lowering("pad3d", aliases={"pad_value": "value"})
def pad3d(
    graph: Builder,
    x: Value,
    paddings: Integers,
    *,
    mode: str = "constant",
    pad_value: float = 0.0,
    data_format: str = "NCDHW",
) -> Value:
    # Paddle lists left, right, top, bottom, front, back.
    order = [6, 4, 2, 0, 6, 6, 5, 3, 1, 6] if is_channels_last(data_format) else [6, 6, 4, 2, 0, 6, 6, 5, 3, 1]
    return _pad_in_order(graph, x, paddings, order, mode, pad_value)


@lowering("desc:pad2d")
def pad2d(
    graph: Builder,
    x: Value,
    paddings: Integers,
    *,
    mode: str = "constant",
    pad_value: float = 0.0,
    data_format: str = "NCHW",
) -> Value:
    # Unlike pad3d, this starts with the outer axis: top, bottom, left, right.
    order = [4, 0, 2, 4, 4, 1, 3, 4] if is_channels_last(data_format) else [4, 4, 0, 2, 4, 4, 1, 3]
    return _pad_in_order(graph, x, paddings, order, mode, pad_value)


def _pad_in_order(graph: Builder, x: Value, paddings: Integers, order: list[int], mode: str, value: float) -> Value:
    """`order` picks ONNX's pads from Paddle's. The index past the last is a zero, for the batch and the channels."""
    amounts = graph.integers(paddings, 0)
    given = known(amounts)
    pads = graph.op("Gather", amounts, order) if given is None else given[order]
    return graph.op("Pad", x, pads, graph.constant(value, dtype_of(x)), mode=choose("mode", mode, _PAD_MODES))
