"""Anchors, the decoding of boxes, and regions."""

import math
from collections.abc import Sequence

import numpy as np
from onnx_ir import DataType, Value

from gpurt.frontends.paddle.lowering import boxes
from gpurt.frontends.paddle.lowering.builder import Builder, Unsupported, dtype_of
from gpurt.frontends.paddle.lowering.registry import choose, lowering


def _width_and_height(graph: Builder, image: Value, dtype: DataType) -> Value:
    return graph.cast(graph.op("Gather", graph.shape(image), [3, 2]), dtype)


def _cells(graph: Builder, image: Value, dtype: DataType) -> Value:
    """The (column, row) of each pixel, with shape [height, width, 2]."""
    columns, rows = graph.count_to(graph.length(image, 3)), graph.count_to(graph.length(image, 2))
    planes = [graph.op("Expand", line, graph.shape(image, 2)) for line in (columns, graph.unsqueeze(rows, [1]))]
    return graph.cast(graph.stack(planes, 2), dtype)


@lowering("yolo_box", results="Boxes Scores")
def yolo_box(
    graph: Builder,
    x: Value,
    img_size: Value,
    *,
    anchors: Sequence[int],
    class_num: int,
    conf_thresh: float,
    downsample_ratio: int,
    clip_bbox: bool = True,
    scale_x_y: float = 1.0,
    iou_aware: bool = False,
    iou_aware_factor: float = 0.5,
) -> tuple[Value, Value]:
    dtype, count = dtype_of(x), len(anchors) // 2
    fields = graph.slice(x, 1, count) if iou_aware else x
    fields = graph.reshape(fields, [0, count, 5 + class_num, graph.length(x, 2), graph.length(x, 3)])
    fields = graph.move_axis(fields, 2, -1)
    confidence = graph.op("Sigmoid", graph.slice(fields, -1, 4, 5))
    if iou_aware:
        overlap = graph.op("Sigmoid", graph.unsqueeze(graph.slice(x, 1, 0, count), [4]))
        weighted = graph.op("Pow", confidence, 1 - iou_aware_factor), graph.op("Pow", overlap, iou_aware_factor)
        confidence = graph.multiply(*weighted)

    image = graph.unsqueeze(graph.cast(graph.op("Gather", img_size, [1, 0], axis=1), dtype), [1, 2, 3])
    cell = graph.divide(image, _width_and_height(graph, x, dtype))
    shift, growth = boxes.corners(graph, fields)
    shift = graph.add(graph.multiply(graph.op("Sigmoid", shift), scale_x_y), (1 - scale_x_y) / 2)
    centre = graph.multiply(graph.add(shift, _cells(graph, x, dtype)), cell)
    half_anchors = graph.constant(np.reshape(anchors, (count, 1, 1, 2)) / (2 * downsample_ratio), dtype)
    half = graph.multiply(graph.multiply(graph.op("Exp", growth), half_anchors), cell)
    low, high = graph.subtract(centre, half), graph.add(centre, half)
    if clip_bbox:
        low, high = graph.op("Relu", low), graph.op("Min", high, graph.subtract(image, 1.0))

    doubtful = graph.op("Less", confidence, conf_thresh)
    total = graph.multiply(graph.multiply(graph.length(x, 2), graph.length(x, 3)), count)

    def listed(values: Value, width: int) -> Value:
        return graph.reshape(graph.op("Where", doubtful, 0.0, values), [0, total, width])

    scores = graph.multiply(confidence, graph.op("Sigmoid", graph.slice(fields, -1, 5)))
    return listed(graph.op("Concat", low, high, axis=-1), 4), listed(scores, class_num)


@lowering("prior_box", results="Boxes Variances")
def prior_box(
    graph: Builder,
    input: Value,
    image: Value,
    *,
    min_sizes: Sequence[float],
    variances: Sequence[float],
    max_sizes: Sequence[float] = (),
    aspect_ratios: Sequence[float] = (),
    flip: bool = True,
    clip: bool = True,
    step_w: float = 0.0,
    step_h: float = 0.0,
    offset: float = 0.5,
    min_max_aspect_ratios_order: bool = False,
) -> tuple[Value, Value]:
    ratios = [1.0]
    for ratio in aspect_ratios:
        if all(abs(ratio - earlier) >= 1e-6 for earlier in ratios):
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    sides = []
    for index, side in enumerate(min_sizes):
        shapes = [(side * math.sqrt(ratio), side / math.sqrt(ratio)) for ratio in ratios]
        if max_sizes:
            larger = math.sqrt(side * max_sizes[index])
            shapes.insert(1 if min_max_aspect_ratios_order else len(shapes), (larger, larger))
        sides += shapes

    dtype = dtype_of(input)
    whole = _width_and_height(graph, image, dtype)
    if step_w and step_h:
        step = graph.constant([step_w, step_h], dtype)
    else:
        step = graph.divide(whole, _width_and_height(graph, input, dtype))
    centre = graph.unsqueeze(graph.multiply(graph.add(_cells(graph, input, dtype), offset), step), [2])
    half = graph.constant(np.array(sides) / 2, dtype)
    ends = [graph.divide(corner, whole) for corner in (graph.subtract(centre, half), graph.add(centre, half))]
    priors = graph.op("Concat", *ends, axis=-1)
    spread = graph.op("Expand", graph.constant(variances, dtype), graph.shape(priors))
    return graph.op("Clip", priors, 0.0, 1.0) if clip else priors, spread


@lowering("box_coder", results="OutputBox")
def box_coder(
    graph: Builder,
    prior_box: Value,
    prior_box_var: Value | None = None,
    target_box: Value | None = None,
    *,
    code_type: str,
    box_normalized: bool = True,
    axis: int = 0,
    variance: Sequence[float] = (),
) -> Value:
    if target_box is None:
        raise Unsupported("leaving out `target_box`")
    pixel = int(not box_normalized)
    spread = prior_box_var or graph.constant(variance or [1] * 4, dtype_of(prior_box))
    if choose("code_type", code_type, {"decode_center_size": True, "encode_center_size": False}):
        if choose("axis", axis, {0: False, 1: True}):
            prior_box, spread = graph.unsqueeze(prior_box, [-2]), graph.unsqueeze(spread, [-2])
        return boxes.decode(graph, prior_box, graph.multiply(target_box, spread), pixel)
    targets = graph.unsqueeze(target_box, [1])
    centre, sides = boxes.centre_and_extent(graph, prior_box, pixel)
    # Unlike the prior's, the target's centre leaves out the last pixel.
    shift = graph.divide(graph.subtract(boxes.centre_and_extent(graph, targets, 0)[0], centre), sides)
    growth = graph.op("Log", graph.op("Abs", graph.divide(boxes.extent(graph, targets, pixel), sides)))
    return graph.divide(graph.op("Concat", shift, growth, axis=-1), spread)


@lowering("roi_align", aliases={"regions": "ROIs"})
def roi_align(
    graph: Builder,
    x: Value,
    regions: Value,
    rois_num: Value,
    *,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Value:
    return graph.op(
        "RoiAlign",
        x,
        regions,
        boxes.images_of(graph, regions, rois_num),
        output_height=pooled_height,
        output_width=pooled_width,
        spatial_scale=float(spatial_scale),
        sampling_ratio=max(sampling_ratio, 0),
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
    )


@lowering("distribute_fpn_proposals", results="MultiFpnRois MultiLevelRoIsNum RestoreIndex")
def distribute_to_levels(
    graph: Builder,
    fpn_rois: Value,
    rois_num: Value,
    *,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool = True,
) -> tuple[list[Value], list[Value], Value]:
    side = graph.op("Sqrt", boxes.area(graph, fpn_rois, int(pixel_offset)))
    ratio = graph.add(graph.divide(side, refer_scale), 1e-6)
    # Comparing with powers of two is exact, where a logarithm would be rounded.
    steps = graph.constant(2.0 ** (np.arange(min_level, max_level) + 1 - refer_level), dtype_of(ratio))
    levels = boxes.count_true(graph, graph.op("GreaterOrEqual", graph.unsqueeze(ratio, [1]), steps), 1)
    members = boxes.membership(graph, boxes.images_of(graph, fpn_rois, rois_num), graph.length(rois_num, 0))
    places = graph.count_to(graph.length(fpn_rois, 0))
    masks = [graph.op("Equal", levels, level) for level in range(max_level - min_level + 1)]
    chosen = [graph.op("Compress", places, mask, axis=0) for mask in masks]
    restoring = graph.op("ScatterElements", places, graph.op("Concat", *chosen, axis=0), places)
    return (
        [graph.op("Gather", fpn_rois, rows) for rows in chosen],
        [boxes.count_true(graph, graph.op("And", members, mask), 1) for mask in masks],
        graph.unsqueeze(graph.cast(restoring, DataType.INT32), [1]),
    )
