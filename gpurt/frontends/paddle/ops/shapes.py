"""Ops that read shapes, or rearrange elements without choosing among them."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType, Value

from gpurt.frontends.paddle.lowering.builder import (
    END,
    Builder,
    Integers,
    known,
    known_integers,
    open_shape,
    positive_axis,
    rank,
    size,
)
from gpurt.frontends.paddle.lowering.layout import channels_first, is_channels_last, restore_format
from gpurt.frontends.paddle.lowering.registry import lowering
from gpurt.frontends.paddle.lowering.scope import OPEN_RANK, Site


@lowering("shape")
def shape(graph: Builder, input: Value) -> Value:
    return graph.cast(graph.shape(input), DataType.INT32)


@lowering("pir:shape64")
def shape64(graph: Builder, input: Value) -> Value:
    return graph.shape(input)


@lowering("desc:size pir:numel")
def element_count(graph: Builder, input: Value) -> Value:
    return graph.op("Size", input)


@lowering("reshape desc:reshape2", aliases={"shape": "ShapeTensor"}, ignored="inplace")
def reshape(graph: Builder, x: Value, shape: Integers) -> Value:
    return graph.reshape(x, shape)


@lowering("transpose desc:transpose2", aliases={"perm": "axis"}, fixed={"data_format": ("AnyLayout", "NCHW")})
def transpose(graph: Builder, x: Value, *, perm: Sequence[int]) -> Value:
    return graph.transpose(x, [axis % len(perm) for axis in perm])


@lowering("squeeze desc:squeeze2", aliases={"axis": "axes"})
def squeeze(graph: Builder, x: Value, axis: Sequence[int] = (), *, site: Site) -> Value:
    """Paddle drops a listed axis only if it has length 1 at run time, where ONNX insists that it has."""
    axes = sorted({positive_axis(item, x) for item in axis} if axis and rank(x) else range(rank(x)))
    declared = site.declared_input.shape
    if declared is None or len(declared) != rank(x):
        declared = (None,) * rank(x)
    lengths = {item: declared[item] if size(x, item) is None else size(x, item) for item in axes}
    ones = [item for item in axes if lengths[item] == 1]
    unknown = [item for item in axes if lengths[item] is None]
    if unknown and site.result_may_have_any_rank():
        sizes = graph.shape(x)
        unlisted = np.array([item not in axes for item in range(rank(x))])
        kept = graph.op("Or", unlisted, graph.op("Not", graph.op("Equal", sizes, 1)))
        result = graph.op("Reshape", x, graph.op("Compress", sizes, kept, axis=0), allowzero=1)
        result.meta[OPEN_RANK] = True
        return result
    # Later ops were written for one rank, which the declared result shows.
    result_shape = site.declared_result.shape
    kept_unknown = result_shape is not None and len(result_shape) == rank(x) - len(ones)
    return graph.squeeze(x, ones if kept_unknown else sorted(ones + unknown))


@lowering("unsqueeze desc:unsqueeze2", aliases={"axis": "AxesTensor AxesTensorList axes"})
def unsqueeze(graph: Builder, x: Value, axis: Sequence[int]) -> Value:
    # Paddle inserts one axis after another. ONNX wants their places in the result.
    is_new = [False] * rank(x)
    for item in axis:
        is_new.insert(item if item >= 0 else item + len(is_new) + 1, True)
    return graph.unsqueeze(x, [index for index, new in enumerate(is_new) if new])


@lowering("desc:flatten_contiguous_range pir:flatten")
def flatten(graph: Builder, x: Value, *, start_axis: int = 1, stop_axis: int = 1) -> Value:
    if rank(x) == 0:
        return graph.reshape(x, [1])
    start, stop = positive_axis(start_axis, x), positive_axis(stop_axis, x)
    if start == stop:
        return x
    if (start, stop) == (1, rank(x) - 1):
        return graph.op("Flatten", x, axis=1)
    # A product, unlike -1, still has an answer when the batch is empty.
    merged = graph.length(x, start)
    for axis in range(start + 1, stop + 1):
        merged = graph.multiply(merged, graph.length(x, axis))
    before = [graph.shape(x, 0, start)] if start else []
    after = [graph.shape(x, stop + 1)] if stop + 1 < rank(x) else []
    result = graph.op("Reshape", x, graph.integers(before, merged, after), allowzero=1)
    sizes = [size(x, axis) for axis in range(rank(x))]
    result.shape = ir.Shape([*sizes[:start], None, *sizes[stop + 1 :]])
    return result


@lowering("desc:flatten desc:flatten2")
def flatten_to_matrix(graph: Builder, x: Value, *, axis: int = 1) -> Value:
    return graph.op("Flatten", x, axis=axis)


@lowering("concat", aliases={"axis": "AxisTensor"})
def concat(graph: Builder, x: list[Value], axis: int = 0) -> Value:
    if isinstance(x[0].type, ir.SequenceType):
        return graph.op("ConcatFromSequence", x[0], axis=axis)
    # Programs from before Paddle had rank 0 join what are now scalars.
    parts = [graph.reshape(part, [1]) if part.shape is not None and rank(part) == 0 else part for part in x]
    return parts[0] if len(parts) == 1 else graph.op("Concat", *parts, axis=axis)


@lowering("stack")
def stack(graph: Builder, x: list[Value], *, axis: int = 0) -> Value:
    if isinstance(x[0].type, ir.SequenceType):
        return graph.op("ConcatFromSequence", x[0], axis=axis, new_axis=1)
    if any(part.shape is not None and rank(part) == 0 for part in x):
        # PIR builds shapes this way, from sizes of rank 0 and 1 alike.
        x = [graph.reshape(part, []) for part in x]
    return graph.stack(x, axis)


@lowering("split", aliases={"sections": "SectionsTensorList", "axis": "AxisTensor"})
def split(graph: Builder, x: Value, sections: Integers = (), axis: int = 0, *, num: int = 0, site: Site) -> list[Value]:
    count = site.declared_result.length or len(site.result_names())  # PIR gives one list, and a ProgramDesc many.
    if num > 0 or not sections:
        return graph.ops("Split", count, x, axis=axis, num_outputs=count)
    lengths = graph.integers(sections)
    given = known(lengths)
    if given is None or -1 in given:
        # The sum includes the -1 that stands for the rest.
        rest = graph.subtract(graph.length(x, axis), graph.add(graph.op("ReduceSum", lengths), 1))
        lengths = graph.op("Where", graph.op("Equal", lengths, -1), rest, lengths)
    parts = graph.ops("Split", count, x, lengths, axis=axis)
    for part in parts:
        part.shape = part.shape or (x.shape and open_shape(rank(x)))
    return parts


@lowering("pir:split_with_num")
def split_evenly(graph: Builder, x: Value, axis: int, *, num: int, site: Site) -> list[Value]:
    return split(graph, x, (), axis, num=num, site=site)


@lowering("unstack unbind", ignored="num")
def unstack(graph: Builder, x: Value, *, axis: int = 0, site: Site) -> list[Value]:
    return [graph.squeeze(part, [axis]) for part in split(graph, x, (), axis, site=site)]


@lowering("desc:expand_v2 pir:expand", aliases={"shape": "Shape expand_shapes_tensor"})
def expand(graph: Builder, x: Value, shape: Integers) -> Value:
    # -1 keeps an axis, which is what broadcasting against 1 does.
    sizes = graph.integers(shape)
    given = known(sizes)
    return graph.op("Expand", x, graph.op("Abs", sizes) if given is None else np.abs(given))


@lowering("desc:expand_as_v2 pir:expand_as", aliases={"y": "target_tensor"})
def expand_as(graph: Builder, x: Value, y: Value | None = None, *, target_shape: Sequence[int] = ()) -> Value:
    return expand(graph, x, target_shape) if y is None else graph.op("Expand", x, graph.shape(y))


@lowering(
    "tile desc:expand",
    aliases={"repeat_times": "RepeatTimes ExpandTimes repeat_times_tensor expand_times_tensor expand_times"},
)
def tile(graph: Builder, x: Value, repeat_times: Integers, *, site: Site) -> Value:
    elements = known_integers(repeat_times)
    if elements is None:
        # The declared rank bounds their count, and Paddle fills a short list with ones.
        count = len(site.declared_result.shape or ())
        repeat_times = graph.slice(graph.integers([1] * count, repeat_times), 0, -count)
        repeat_times, elements = graph.reshape(repeat_times, [count]), [None] * count
    missing = rank(x) - len(elements)
    return graph.op("Tile", graph.unsqueeze(x, range(-missing)), graph.integers([1] * missing, repeat_times))


@lowering("meshgrid")
def meshgrid(graph: Builder, x: list[Value]) -> list[Value]:
    vectors = [graph.reshape(vector, [-1]) for vector in x]
    sizes = graph.integers([graph.shape(vector) for vector in vectors])
    return [
        graph.op("Expand", graph.unsqueeze(vector, range(1, len(x) - index)), sizes)
        for index, vector in enumerate(vectors)
    ]


@lowering("flip desc:reverse")
def flip(graph: Builder, x: Value, *, axis: Sequence[int]) -> Value:
    count = len(axis)
    return graph.op("Slice", x, [-1] * count, [-END] * count, axis, [-1] * count) if count else x


@lowering("roll", aliases={"shifts": "ShiftsTensor"})
def roll(graph: Builder, x: Value, shifts: Integers, *, axis: Sequence[int] = ()) -> Value:
    if not axis:
        return graph.reshape(roll(graph, graph.reshape(x, [-1]), shifts, axis=[0]), graph.shape(x))
    amounts = graph.integers(shifts)
    for index, item in enumerate(axis):
        length = graph.length(x, item)
        sources = graph.op("Mod", graph.subtract(graph.count_to(length), graph.pick(amounts, 0, index)), length)
        x = graph.op("Gather", x, sources, axis=item)
    return x


@lowering("pixel_shuffle")
def pixel_shuffle(graph: Builder, x: Value, *, upscale_factor: int, data_format: str = "NCHW") -> Value:
    result = graph.op("DepthToSpace", channels_first(graph, x, data_format), blocksize=upscale_factor, mode="CRD")
    return restore_format(graph, result, data_format)


@lowering("pixel_unshuffle")
def pixel_unshuffle(graph: Builder, x: Value, *, downscale_factor: int, data_format: str = "NCHW") -> Value:
    # SpaceToDepth puts the block's position before the channel, and Paddle after it.
    result = graph.op("SpaceToDepth", channels_first(graph, x, data_format), blocksize=downscale_factor)
    return restore_format(graph, channel_shuffle(graph, result, groups=downscale_factor**2), data_format)


@lowering("channel_shuffle desc:shuffle_channel", aliases={"groups": "group"})
def channel_shuffle(graph: Builder, x: Value, *, groups: int, data_format: str = "NCHW") -> Value:
    axis = rank(x) - 1 if is_channels_last(data_format) else 1
    table = graph.reshape(graph.count_to(size(x, axis) or graph.length(x, axis)), [groups, -1])
    return graph.op("Gather", x, graph.reshape(graph.transpose(table, [1, 0]), [-1]), axis=axis)


@lowering("desc:tril_triu pir:tril pir:triu")
def triangle(graph: Builder, x: Value, *, diagonal: int = 0, lower: bool = True, site: Site) -> Value:
    return graph.op("Trilu", x, np.int64(diagonal), upper=int(site.operation.type == "triu" or not lower))


@lowering("broadcast_tensors")
def broadcast_tensors(graph: Builder, x: list[Value]) -> list[Value]:
    results = []
    for result in x:
        for other in x:
            result = graph.op("Expand", result, graph.shape(other))
        results.append(result)
    return results


@lowering("temporal_shift")
def temporal_shift(
    graph: Builder, x: Value, *, seg_num: int, shift_ratio: float = 0.25, data_format: str = "NCHW"
) -> Value:
    """One share of the channels comes from the frame before, and one from the frame after."""
    axis = 4 if is_channels_last(data_format) else 2
    frames = graph.reshape(x, graph.integers(-1, seg_num, graph.shape(x, 1)))
    channels = graph.cast(graph.length(frames, axis), DataType.FLOAT)
    first, second = (graph.integers(graph.multiply(channels, shift_ratio * count)) for count in (1, 2))
    padded = graph.op("Pad", frames, [0, 1, 0, 0, 0] * 2)
    before = graph.slice(graph.slice(padded, 1, 0, seg_num), axis, 0, first)
    after = graph.slice(graph.slice(padded, 1, 2), axis, first, second)
    return graph.reshape(
        graph.op("Concat", before, after, graph.slice(frames, axis, second), axis=axis), graph.shape(x)
    )
