"""Convolutions."""

from collections.abc import Sequence

from onnx_ir import Value

from gpurt.frontends.paddle.lowering.builder import END, Builder, Integers, Unsupported, rank, size
from gpurt.frontends.paddle.lowering.layout import channels_first, padding, restore_format, same_padding
from gpurt.frontends.paddle.lowering.registry import lowering


def _kernel(filter: Value) -> list[int]:
    sizes = [size(filter, axis) for axis in range(2, rank(filter))]
    return [] if None in sizes else [length for length in sizes if length is not None]


@lowering("conv2d depthwise_conv2d conv3d")
def convolution(
    graph: Builder,
    input: Value,
    filter: Value,
    *,
    strides: Sequence[int],
    paddings: Sequence[int],
    dilations: Sequence[int],
    groups: int = 1,
    padding_algorithm: str = "EXPLICIT",
    data_format: str = "NCHW",
) -> Value:
    result = graph.op(
        "Conv",
        channels_first(graph, input, data_format),
        filter,
        kernel_shape=_kernel(filter) or None,
        strides=strides,
        # Paddle drops the dilation when it pads to SAME.
        dilations=[1] * len(strides) if padding_algorithm == "SAME" else dilations,
        group=groups,
        **padding(paddings, padding_algorithm, len(strides)),
    )
    return restore_format(graph, result, data_format)


@lowering("conv2d_transpose depthwise_conv2d_transpose conv3d_transpose", aliases={"x": "Input"})
def transposed_convolution(
    graph: Builder,
    x: Value,
    filter: Value,
    output_size: Integers = (),
    *,
    strides: Sequence[int],
    paddings: Sequence[int],
    dilations: Sequence[int],
    output_padding: Sequence[int] = (),
    groups: int = 1,
    padding_algorithm: str = "EXPLICIT",
    data_format: str = "NCHW",
) -> Value:
    x = channels_first(graph, x, data_format)
    count, kernel, same = len(strides), _kernel(filter), padding_algorithm == "SAME"
    pads = padding(paddings, padding_algorithm, count).get("pads")
    target = graph.integers(output_size)
    has_target = size(target, 0) != 0
    common = {"kernel_shape": kernel or None, "strides": strides, "group": groups}
    extra = list(output_padding) or [0] * count
    if not same and not has_target:
        result = graph.op("ConvTranspose", x, filter, dilations=dilations, pads=pads, output_padding=extra, **common)
        return restore_format(graph, result, data_format)
    # The cropping depends on the input's size, so compute all that the result could hold, and cut.
    if pads is not None:
        before, after = graph.integers(pads[:count]), graph.integers(pads[count:])
    elif kernel:
        before, after = same_padding(graph, x, kernel, strides)
    else:
        raise Unsupported("SAME padding with a filter of unknown size")
    spare = [stride - 1 for stride in strides] if has_target else extra
    whole = graph.op("ConvTranspose", x, filter, dilations=None if same else dilations, output_padding=spare, **common)
    ends = graph.add(before, target) if has_target else graph.subtract(graph.shape(whole, 2), after)
    return restore_format(graph, graph.op("Slice", whole, before, ends, list(range(2, 2 + count))), data_format)


@lowering("deformable_conv desc:deformable_conv_v1", aliases={"x": "Input"}, ignored="im2col_step")
def deformable_convolution(
    graph: Builder,
    x: Value,
    offset: Value,
    filter: Value,
    mask: Value | None = None,
    *,
    strides: Sequence[int],
    paddings: Sequence[int],
    dilations: Sequence[int],
    groups: int = 1,
    deformable_groups: int = 1,
) -> Value:
    window = {"strides": strides, "dilations": dilations, **padding(paddings, "EXPLICIT", 2)}
    return graph.op("DeformConv", x, filter, offset, None, mask, group=groups, offset_group=deformable_groups, **window)


@lowering("unfold")
def unfold(
    graph: Builder,
    x: Value,
    *,
    kernel_sizes: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
    dilations: Sequence[int],
) -> Value:
    x = graph.op("Pad", x, [0, 0, *paddings[:2], 0, 0, *paddings[2:]]) if any(paddings) else x
    patches = []
    for row in range(kernel_sizes[0]):
        for column in range(kernel_sizes[1]):
            starts = [row * dilations[0], column * dilations[1]]
            ends = [
                start - (length - 1) * step or END
                for start, length, step in zip(starts, kernel_sizes, dilations, strict=True)
            ]
            patches.append(graph.op("Slice", x, starts, ends, [2, 3], strides))
    stacked = graph.reshape(graph.stack(patches, 2), [0, 0, 0, -1])
    return graph.reshape(stacked, [0, -1, graph.length(stacked, 3)])


@lowering("fold")
def fold(
    graph: Builder,
    x: Value,
    *,
    output_sizes: Sequence[int],
    kernel_sizes: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
    dilations: Sequence[int],
) -> Value:
    return graph.op("Col2Im", x, output_sizes, kernel_sizes, strides=strides, pads=paddings, dilations=dilations)
