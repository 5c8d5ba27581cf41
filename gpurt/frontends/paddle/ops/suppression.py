"""Non-maximum suppression. Detections come out as rows of (label, score, box), image after image."""

import math

import numpy as np
from onnx_ir import DataType, Value

from gpurt.frontends.paddle.lowering import boxes
from gpurt.frontends.paddle.lowering.builder import END, Builder, Unsupported, dtype_of, rank
from gpurt.frontends.paddle.lowering.loops import repeat
from gpurt.frontends.paddle.lowering.registry import lowering
from gpurt.frontends.paddle.lowering.scope import Site


def _best(graph: Builder, scores: Value, limit: int | Value) -> list[Value]:
    """The highest scores along the last axis, in order, and their places. A negative limit is no limit."""
    count = graph.length(scores, -1)
    if isinstance(limit, Value) or limit >= 0:
        count = graph.op("Min", count, limit)
    return graph.ops("TopK", 2, scores, count)


def _only(graph: Builder, scores: Value, eligible: Value) -> Value:
    return graph.op("Where", eligible, scores, -math.inf)


def _only_best(graph: Builder, scores: Value, limit: int) -> Value:
    if limit < 0:
        return scores
    values, places = _best(graph, scores, limit)
    nothing = graph.full(graph.shape(scores), -math.inf, dtype_of(scores))
    return graph.op("ScatterElements", nothing, places, values, axis=-1)


def _without_background(graph: Builder, scores: Value, label: int) -> Value:
    """`scores` has shape [images, labels, boxes]."""
    if label < 0:
        return scores
    labels = graph.unsqueeze(graph.count_to(graph.length(scores, 1)), [1])
    return _only(graph, scores, graph.op("Not", graph.op("Equal", labels, label)))


def _suppress(
    graph: Builder, candidates: Value, scores: Value, pixel: int, overlap: float, floor: float | None, limit: int = END
) -> Value:
    """Rows of (image, label, box) for the survivors that score over `floor`, or that are not masked out."""
    low, high = boxes.corners(graph, candidates)
    # ONNX would swap corners that are the wrong way round. Paddle gives such a box no area.
    high = graph.op("Where", graph.op("Less", high, low), low, graph.add(high, pixel))
    operands = [graph.cast(value, DataType.FLOAT) for value in (graph.op("Concat", low, high, axis=-1), scores)]
    thresholds = np.array([[overlap], [DataType.FLOAT.min if floor is None else floor]], np.float32)
    return graph.op("NonMaxSuppression", *operands, [min(limit, np.iinfo(np.int32).max)], *thresholds)


def _best_of_each_image(graph: Builder, survivors: Value, scores: Value, limit: int) -> Value:
    if limit < 0:
        return survivors
    members = boxes.membership(graph, graph.pick(survivors, 1, 0), graph.length(scores, 0))
    table = _only_best(graph, _only(graph, graph.op("GatherND", scores, survivors), members), limit)
    kept = boxes.count_true(graph, graph.op("Greater", table, -math.inf), 0)
    return graph.op("Compress", survivors, graph.op("Greater", kept, 0), axis=0)


def _counts(graph: Builder, images: Value, batch: Value) -> Value:
    return boxes.count_true(graph, boxes.membership(graph, images, graph.length(batch, 0)), 1)


def _detections(graph: Builder, labels: Value, scores: Value, places: Value, candidates: Value) -> tuple[Value, Value]:
    """The rows, and the place of each among all the candidates."""
    head = graph.stack([graph.cast(labels, dtype_of(scores)), scores], 1)
    rows = graph.op("Concat", head, graph.op("Gather", graph.reshape(candidates, [-1, 4]), places), axis=1)
    return rows, graph.unsqueeze(graph.cast(places, DataType.INT32), [1])


def _flat_place(graph: Builder, rows: Value, columns: Value, width: Value) -> Value:
    return graph.add(graph.multiply(rows, width), columns)


@lowering(
    "desc:multiclass_nms desc:multiclass_nms2 multiclass_nms3",
    aliases={"candidates": "BBoxes"},
    results="Out Index NmsRoisNum",
    fixed={"nms_eta": (1,)},
)
def multiclass_nms(
    graph: Builder,
    candidates: Value,
    scores: Value,
    rois_num: Value | None = None,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    background_label: int = 0,
    site: Site,
) -> tuple[Value, Value, Value]:
    settings = (int(not normalized), nms_threshold, score_threshold)
    shares_boxes = rank(scores) == 3
    if shares_boxes:
        eligible = _only_best(graph, _without_background(graph, scores, background_label), nms_top_k)
        survivors = _suppress(graph, candidates, eligible, *settings)
    elif rois_num is None:
        raise Unsupported("regions that are grouped by LoD, and not by `rois_num`")
    else:
        members = boxes.membership(graph, boxes.images_of(graph, scores, rois_num), graph.length(rois_num, 0))
        scores = _only(graph, graph.transpose(scores, [1, 0]), graph.unsqueeze(members, [1]))
        eligible = _only_best(graph, _without_background(graph, scores, background_label), nms_top_k)
        survivors = _suppress_with_boxes_for_each_label(graph, candidates, eligible, *settings)
    survivors = _best_of_each_image(graph, survivors, scores, keep_top_k)
    images, labels, chosen = (graph.pick(survivors, 1, column) for column in range(3))
    row, column = (images, chosen) if shares_boxes else (chosen, labels)
    places = _flat_place(graph, row, column, graph.length(candidates, 1))
    rows, index = _detections(graph, labels, graph.op("GatherND", scores, survivors), places, candidates)
    if site.operation.type == "multiclass_nms":
        # The first version answers [[-1]] when it finds nothing.
        empty = graph.cast(graph.op("Equal", graph.length(rows, 0), 0), DataType.INT64)
        rows = graph.op("Concat", rows, graph.full(graph.integers(empty, 6), -1, rows.dtype), axis=0)
        rows = graph.slice(rows, 1, 0, graph.subtract(6, graph.multiply(empty, 5)))
    return rows, index, _counts(graph, images, scores)


def _suppress_with_boxes_for_each_label(
    graph: Builder, candidates: Value, scores: Value, pixel: int, overlap: float, floor: float
) -> Value:
    """ONNX shares boxes among labels, so each label of each image poses as an image. Survivors keep their order."""
    labels, count = graph.length(scores, 1), graph.length(scores, 2)
    spread = graph.op("Tile", graph.transpose(candidates, [1, 0, 2]), graph.integers(graph.length(scores, 0), 1, 1))
    found = _suppress(graph, spread, graph.unsqueeze(graph.op("Flatten", scores, axis=2), [1]), pixel, overlap, floor)
    groups, chosen = graph.pick(found, 1, 0), graph.pick(found, 1, 2)
    survivors = graph.stack([graph.divide(groups, labels), graph.op("Mod", groups, labels), chosen], 1)
    order = graph.ops("TopK", 2, _flat_place(graph, groups, chosen, count), graph.length(found, 0), largest=0)[1]
    return graph.op("Gather", survivors, order)


@lowering("matrix_nms", aliases={"candidates": "BBoxes"}, results="Out Index RoisNum")
def matrix_nms(
    graph: Builder,
    candidates: Value,
    scores: Value,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    post_threshold: float = 0.0,
    use_gaussian: bool = False,
    gaussian_sigma: float = 2.0,
    background_label: int = 0,
    normalized: bool = True,
) -> tuple[Value, Value, Value]:
    scores = _without_background(graph, scores, background_label)
    counts = boxes.count_true(graph, graph.op("Greater", scores, score_threshold), 2, DataType.INT64)
    counts = graph.reshape(counts if nms_top_k < 0 else graph.op("Min", counts, nms_top_k), [-1])
    width = graph.op("ReduceMax", graph.integers(counts, 1))
    ranked, chosen = _best(graph, scores, width)
    images = graph.unsqueeze(graph.count_to(graph.length(scores, 0)), [1, 2])
    places = _flat_place(graph, images, chosen, graph.length(scores, 2))
    group_scores, group_places = (graph.op("Flatten", value, axis=2) for value in (ranked, places))
    listed = graph.reshape(candidates, [-1, 4])

    def decay_one_label(group: Value) -> list[Value]:
        # One at a time, because the table of overlaps for all labels at once can take gigabytes.
        count = graph.integers(graph.op("Gather", counts, group))
        own_scores, own_places = (
            graph.slice(graph.op("Gather", table, group), 0, 0, graph.op("Max", count, 1))
            for table in (group_scores, group_places)
        )
        overlaps = _overlaps(graph, graph.op("Gather", listed, own_places), int(not normalized))
        decayed = graph.multiply(own_scores, _decay(graph, overlaps, gaussian_sigma if use_gaussian else None))
        filler = graph.full(graph.subtract(width, count), -math.inf, dtype_of(scores))
        return [graph.op("Concat", graph.slice(decayed, 0, 0, count), filler, axis=0)]

    (decayed,) = repeat(graph, graph.length(counts, 0), [], decay_one_label)
    flat_places = graph.op("Flatten", places, axis=1)
    best, order = _best(graph, graph.op("Reshape", decayed, graph.shape(flat_places), allowzero=1), keep_top_k)
    kept = graph.op("Greater", best, post_threshold)
    columns = (graph.divide(order, width), best, graph.op("GatherElements", flat_places, order, axis=1))
    labels, best, places = (
        graph.op("Compress", graph.reshape(column, [-1]), graph.reshape(kept, [-1]), axis=0) for column in columns
    )
    return *_detections(graph, labels, best, places, candidates), boxes.count_true(graph, kept, 1)


def _overlaps(graph: Builder, candidates: Value, pixel: int) -> Value:
    """Intersection over union, for every pair."""
    low, high = boxes.corners(graph, candidates)
    low, high = graph.op("Max", graph.unsqueeze(low, [1]), low), graph.op("Min", graph.unsqueeze(high, [1]), high)
    shared = boxes.area(graph, graph.op("Concat", low, high, axis=-1), pixel)
    areas = boxes.area(graph, candidates, pixel)
    union = graph.subtract(graph.add(graph.unsqueeze(areas, [1]), areas), shared)
    return graph.op("Where", graph.op("Greater", shared, 0.0), graph.divide(shared, union), 0.0)


def _decay(graph: Builder, overlaps: Value, sigma: float | None) -> Value:
    """What is left of each box's score. A better box takes less away if it is itself overlapped by a better one."""
    overlaps = graph.op("Trilu", overlaps, np.int64(-1), upper=0)
    worst = graph.op("ReduceMax", overlaps, [1], keepdims=0)
    if sigma is None:
        factors = graph.divide(graph.subtract(1.0, overlaps), graph.subtract(1.0, worst))
    else:
        gap = graph.subtract(graph.multiply(worst, worst), graph.multiply(overlaps, overlaps))
        factors = graph.op("Exp", graph.multiply(gap, sigma))
    # This also passes over 0 / 0, from a box that is there twice.
    return graph.op("ReduceMin", graph.op("Where", graph.op("Less", factors, 1.0), factors, 1.0), [1], keepdims=0)


@lowering("nms", aliases={"candidates": "Boxes", "threshold": "iou_threshold"}, results="KeepBoxesIdxs")
def nms(graph: Builder, candidates: Value, *, threshold: float) -> Value:
    """The boxes come sorted, the best first."""
    scores = graph.op("Neg", graph.cast(graph.count_to(graph.length(candidates, 0)), DataType.FLOAT))
    batch = graph.unsqueeze(candidates, [0]), graph.unsqueeze(scores, [0, 1])
    return graph.pick(_suppress(graph, *batch, 0, threshold, None), 1, 2)


@lowering(
    "desc:generate_proposals_v2 pir:generate_proposals",
    aliases={"pre_nms_top_n": "pre_nms_topN", "post_nms_top_n": "post_nms_topN"},
    results="RpnRois RpnRoiProbs RpnRoisNum",
    fixed={"eta": (1,)},
)
def generate_proposals(
    graph: Builder,
    scores: Value,
    bbox_deltas: Value,
    im_shape: Value,
    anchors: Value,
    variances: Value,
    *,
    pre_nms_top_n: int,
    post_nms_top_n: int,
    nms_thresh: float,
    min_size: float,
    pixel_offset: bool = True,
) -> tuple[Value, Value, Value]:
    if nms_thresh <= 0:
        raise Unsupported(f"nms_thresh={nms_thresh}")
    pixel = int(pixel_offset)
    scores, order = _best(graph, graph.op("Flatten", graph.move_axis(scores, 1, -1), axis=1), pre_nms_top_n or -1)
    offsets = graph.reshape(graph.move_axis(bbox_deltas, 1, -1), [0, -1, 4])
    offsets = graph.op("GatherND", offsets, graph.unsqueeze(order, [2]), batch_dims=1)
    anchors, variances = (graph.op("Gather", graph.reshape(table, [-1, 4]), order) for table in (anchors, variances))
    # Paddle lets a box grow from 16 pixels to 1,000 at most.
    proposals = boxes.decode(graph, anchors, graph.multiply(offsets, variances), pixel, math.log(1000 / 16))
    edges = graph.subtract(graph.unsqueeze(graph.op("Gather", im_shape, [1, 0, 1, 0], axis=1), [1]), pixel)
    proposals = graph.op("Relu", graph.op("Min", proposals, edges))
    shortest = graph.op("ReduceMin", boxes.extent(graph, proposals, pixel), [2], keepdims=0)
    large = graph.op("GreaterOrEqual", shortest, max(min_size, 1.0))

    # An image with nothing large enough gets one box of zeros, with a score of zero.
    has_none = graph.unsqueeze(graph.op("Equal", boxes.count_true(graph, large, 1), 0), [1])
    proposals, scores = graph.op("Pad", proposals, [0, 0, 0, 0, 1, 0]), graph.op("Pad", scores, [0, 0, 0, 1])
    eligible = graph.unsqueeze(_only(graph, scores, graph.op("Concat", large, has_none, axis=1)), [1])
    survivors = _suppress(
        graph, proposals, eligible, pixel, nms_thresh, None, post_nms_top_n if post_nms_top_n > 0 else END
    )
    places = graph.op("Gather", survivors, [0, 2], axis=1)
    return (
        graph.op("GatherND", proposals, places),
        graph.unsqueeze(graph.op("GatherND", scores, places), [1]),
        _counts(graph, graph.pick(survivors, 1, 0), scores),
    )
