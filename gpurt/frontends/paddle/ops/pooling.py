"""Pooling."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx_ir import DataType, Value

from gpurt.frontends.paddle.lowering.builder import Builder, Integers, Unsupported, dtype_of, known_integers, rank
from gpurt.frontends.paddle.lowering.layout import channels_first, padding, restore_format, same_padding
from gpurt.frontends.paddle.lowering.registry import choose, lowering
from gpurt.frontends.paddle.lowering.scope import Site


@lowering("pool2d pool3d", aliases={"kernel_size": "ksize"})
def pool(
    graph: Builder,
    x: Value,
    kernel_size: Integers,
    *,
    pooling_type: str,
    strides: Sequence[int],
    paddings: Sequence[int],
    ceil_mode: bool = False,
    exclusive: bool = True,
    global_pooling: bool = False,
    adaptive: bool = False,
    padding_algorithm: str = "EXPLICIT",
    data_format: str = "NCHW",
) -> Value:
    average = choose("pooling_type", pooling_type, {"avg": True, "max": False})
    x = channels_first(graph, x, data_format)
    sizes = known_integers(kernel_size) or [None] * (rank(x) - 2)
    kernel = [length for length in sizes if length is not None]
    if global_pooling or (adaptive and set(sizes) == {1}):
        x = graph.op("GlobalAveragePool" if average else "GlobalMaxPool", x)
    elif adaptive:
        for index, length in enumerate(sizes):
            bins = graph.slice(graph.integers(kernel_size), 0, index, index + 1) if length is None else length
            x = _adaptive(graph, x, 2 + index, bins, average)
    elif None in sizes:
        raise Unsupported("a window whose size is computed at run time")
    else:
        pads = padding(paddings, padding_algorithm, len(kernel)).get("pads")
        x = _windowed(graph, x, kernel, strides, pads, ceil_mode, average, exclusive)
    return restore_format(graph, x, data_format)


@lowering(
    "max_pool2d_with_index max_pool3d_with_index",
    aliases={"kernel_size": "ksize"},
    results="Out Mask",
    fixed={"dilations": ([1, 1], [1, 1, 1])},
)
def max_pool_with_index(
    graph: Builder,
    x: Value,
    *,
    kernel_size: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
    ceil_mode: bool = False,
    global_pooling: bool = False,
    adaptive: bool = False,
    site: Site,
) -> tuple[Value, ...]:
    """Paddle also writes adaptive max pooling this way, and leaves the indices unread."""
    if not site.is_read(1):
        flags: dict[str, Any] = {"ceil_mode": ceil_mode, "global_pooling": global_pooling, "adaptive": adaptive}
        return (pool(graph, x, kernel_size, pooling_type="max", strides=strides, paddings=paddings, **flags),)
    if adaptive or global_pooling or ceil_mode:
        raise Unsupported("the indices of adaptive, global or rounded-up pooling")
    pads = padding(paddings, "EXPLICIT", len(kernel_size))
    values, places = graph.ops("MaxPool", 2, x, kernel_shape=kernel_size, strides=strides, **pads)
    # ONNX counts through the whole tensor, and Paddle through one channel.
    return values, graph.cast(graph.op("Mod", places, graph.op("ReduceProd", graph.shape(x, 2))), DataType.INT32)


@lowering("unpool", aliases={"paddings": "padding"}, fixed={"unpooling_type": ("max",), "data_format": ("NCHW",)})
def unpool(
    graph: Builder,
    x: Value,
    indices: Value,
    output_size: Integers = (),
    *,
    ksize: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
) -> Value:
    margins = [length - 2 * pad for length, pad in zip(ksize, paddings, strict=True)]
    natural = graph.add(graph.multiply(graph.subtract(graph.shape(x, 2), 1), strides), margins)
    sizes = graph.integers(output_size) if output_size else natural
    channels = graph.shape(x, 0, 2)
    plane = graph.multiply(graph.slice(sizes, 0, 0, 1), graph.slice(sizes, 0, 1, 2))
    zeros = graph.full(graph.integers(channels, plane), 0, dtype_of(x))
    filled = graph.op("ScatterElements", zeros, *(graph.reshape(value, [0, 0, -1]) for value in (indices, x)), axis=2)
    return graph.reshape(filled, graph.integers(channels, sizes))


def _windowed(
    graph: Builder,
    x: Value,
    kernel: list[int],
    strides: Sequence[int],
    pads: list[int] | None,
    ceil_mode: bool,
    average: bool,
    exclusive: bool,
) -> Value:
    """`pads` is None for SAME."""
    count = len(kernel)
    window = {"kernel_shape": kernel, "strides": strides}
    listed = pads or [0] * 2 * count
    # Paddle keeps a last window that lies wholly in the padding, and ONNX drops it.
    overhang = [after + (stride - 1) * ceil_mode for after, stride in zip(listed[count:], strides, strict=True)]
    empty_window = any(pad >= length for pad, length in zip(listed[:count] + overhang, kernel * 2, strict=True))
    # Where padding counts towards an average, Paddle counts as much after an axis as there is before it.
    uneven = average and not exclusive and (pads is None or pads[:count] != pads[count:])
    if not empty_window and not uneven:
        edges = {"auto_pad": "SAME_UPPER"} if pads is None else {"pads": pads, "ceil_mode": int(ceil_mode)}
        if average:
            return graph.op("AveragePool", x, count_include_pad=int(not exclusive and any(listed)), **window, **edges)
        return graph.op("MaxPool", x, **window, **edges)

    if pads is None:
        before, after = same_padding(graph, x, kernel, strides)
    else:
        before, after = graph.integers(pads[:count]), graph.integers(pads[count:])
    if ceil_mode:
        after = graph.add(after, [stride - 1 for stride in strides])

    def pad(value: Value, start: Integers, end: Integers, fill: float = 0.0) -> Value:
        return graph.op("Pad", value, graph.integers([0, 0], start, [0, 0], end), graph.constant(fill, dtype_of(x)))

    if not average:
        return graph.op("MaxPool", pad(x, before, after, float(dtype_of(x).min)), **window)
    ones = graph.full(graph.integers([1, 1], graph.shape(x, 2)), 1, dtype_of(x))
    if exclusive:
        counted = pad(ones, before, after)
    else:
        shared = graph.op("Min", before, after)
        counted = pad(pad(ones, before, shared, 1.0), [0] * count, graph.subtract(after, shared))
    return graph.divide(
        graph.op("AveragePool", pad(x, before, after), **window), graph.op("AveragePool", counted, **window)
    )


def _adaptive(graph: Builder, x: Value, axis: int, bins: int | Value, average: bool) -> Value:
    """Pool one axis into bins [floor(i * length / bins), ceil((i + 1) * length / bins)), for any length."""
    if bins == 1:
        return graph.op("ReduceMean" if average else "ReduceMax", x, [axis], keepdims=1)
    length, count = graph.length(x, axis), graph.integers(bins)
    scaled = graph.multiply(graph.unsqueeze(graph.count_to(bins), [1]), length)
    starts = graph.divide(scaled, count)
    lasts = graph.divide(graph.add(scaled, graph.subtract(length, 1)), count)
    if not average:
        # Shorter bins repeat their last element, which leaves a maximum alone.
        offsets = graph.count_to(graph.add(graph.divide(length, count), 2))
        windows = graph.op("Gather", x, graph.op("Min", graph.add(starts, offsets), lasts), axis=axis)
        return graph.op("ReduceMax", windows, [axis + 1], keepdims=0)
    positions = graph.count_to(length)
    inside = graph.op("And", graph.op("GreaterOrEqual", positions, starts), graph.op("LessOrEqual", positions, lasts))
    widths = graph.add(graph.subtract(lasts, starts), np.int64(1))
    weights = graph.divide(graph.cast(inside, dtype_of(x)), graph.cast(widths, dtype_of(x)))
    pooled = graph.op("MatMul", graph.move_axis(x, axis, -1), graph.transpose(weights, [1, 0]))
    return graph.move_axis(pooled, -1, axis)
