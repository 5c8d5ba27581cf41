"""Data formats and padding, as convolution, pooling, normalisation and resizing share them."""

from collections.abc import Sequence
from typing import Any

from onnx_ir import Value

from gpurt.frontends.paddle.lowering.builder import Builder, Unsupported, rank
from gpurt.frontends.paddle.lowering.registry import choose

_CHANNELS_LAST = {
    **dict.fromkeys(("NC", "NCL", "NCW", "NCHW", "NCDHW", "AnyLayout", "ANYLAYOUT", "Undefined(AnyLayout)"), False),
    **dict.fromkeys(("NLC", "NWC", "NHWC", "NDHWC"), True),
}


def is_channels_last(data_format: str) -> bool:
    return choose("data_format", data_format, _CHANNELS_LAST)


def channels_first(graph: Builder, x: Value, data_format: str) -> Value:
    return graph.move_axis(x, -1, 1) if is_channels_last(data_format) else x


def restore_format(graph: Builder, x: Value, data_format: str) -> Value:
    return graph.move_axis(x, 1, -1) if is_channels_last(data_format) else x


def per_channel(graph: Builder, vector: Value, x: Value, data_format: str = "NCHW") -> Value:
    """Shape a vector to broadcast along the channels of x."""
    return graph.reshape(vector, [-1] if is_channels_last(data_format) else [-1] + [1] * (rank(x) - 2))


def padding(paddings: Sequence[int], algorithm: str, count: int) -> dict[str, Any]:
    """ONNX's `pads` or `auto_pad`, for a window with `count` axes."""
    if algorithm != "EXPLICIT":
        return choose(
            "padding_algorithm", algorithm, {"VALID": {"pads": [0] * 2 * count}, "SAME": {"auto_pad": "SAME_UPPER"}}
        )
    if len(paddings) == count:
        return {"pads": [*paddings, *paddings]}
    if len(paddings) == 2 * count:
        return {"pads": [*paddings[::2], *paddings[1::2]]}
    raise Unsupported(f"paddings={paddings} for {count} axes")


def same_padding(graph: Builder, x: Value, kernel: Sequence[int], strides: Sequence[int]) -> tuple[Value, Value]:
    """What SAME adds before and after each spatial axis of x."""
    sizes = graph.shape(x, 2)
    steps = graph.divide(graph.subtract(sizes, 1), strides)
    total = graph.op("Max", graph.subtract(graph.add(graph.multiply(steps, strides), kernel), sizes), 0)
    before = graph.divide(total, 2)
    return before, graph.subtract(total, before)
