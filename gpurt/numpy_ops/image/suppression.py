"""Non-maximum suppression of overlapping boxes."""

import numpy as np

from ..arguments import scalar
from ..registry import op

_BLOCK, _STRIP = 128, 2048  # Their table of pairs stays in a core's cache.


def _overlapping(first: np.ndarray, second: np.ndarray, threshold: float) -> tuple[np.ndarray, np.ndarray]:
    """The pairs that overlap too much. Boxes are columns of two low coordinates, two high ones and the area."""
    meets = first[0, :, None] < second[2]
    meets &= first[1, :, None] < second[3]
    meets &= first[2, :, None] > second[0]
    meets &= first[3, :, None] > second[1]
    rows, columns = np.divmod(np.flatnonzero(meets), second.shape[1])  # Most pairs lie apart, and need no arithmetic.
    a, b = first.take(rows, 1), second.take(columns, 1)
    height, width = np.minimum(a[2:4], b[2:4]) - np.maximum(a[:2], b[:2])
    shared = height * width
    is_close = shared / (a[4] + b[4] - shared) > threshold
    return rows[is_close], columns[is_close]


def _survivors(table: np.ndarray, candidates: np.ndarray, limit: int, threshold: float) -> np.ndarray:
    """Takes the candidates in order, and keeps each that no kept one overlaps too much."""
    kept, boxes, count = np.empty_like(candidates), np.empty((5, len(candidates)), table.dtype), 0
    for start in range(0, len(candidates), _BLOCK):
        if count >= limit:
            break
        block = candidates[start : start + _BLOCK]
        first = 0
        while first < count and len(block):  # The best boxes suppress the most, so the first strips are short.
            strip = boxes[:, first : (first := min(first + _STRIP, 2 * first + _BLOCK, count))]
            block = np.delete(block, _overlapping(table.take(block, 1), strip, threshold)[0])
        own, is_alive = table.take(block, 1), np.ones(len(block), bool)
        better, worse = _overlapping(own, own, threshold)
        suppresses = np.zeros((len(block), len(block)), bool)
        suppresses[better, worse] = better < worse
        for row in np.flatnonzero(suppresses.any(1)):
            if is_alive[row]:
                is_alive[suppresses[row]] = False
        added = slice(count, count := count + int(is_alive.sum()))
        kept[added], boxes[:, added] = block[is_alive], own[:, is_alive]
    return kept[: min(count, max(limit, 0))]


@op("NonMaxSuppression")
def non_max_suppression(
    boxes: np.ndarray,
    scores: np.ndarray,
    max_output_boxes_per_class: np.ndarray | None = None,
    iou_threshold: np.ndarray | None = None,
    score_threshold: np.ndarray | None = None,
    *,
    center_point_box: int = 0,
) -> np.ndarray:
    if scores.ndim != 3 or boxes.shape != (len(scores), scores.shape[2], 4):
        raise ValueError(f"boxes of shape {boxes.shape} do not fit scores of shape {scores.shape}")
    limit = 0 if max_output_boxes_per_class is None else scalar(max_output_boxes_per_class, "the number of boxes")
    overlap = 0.0 if iou_threshold is None else scalar(iou_threshold, "iou_threshold")
    first, second = boxes[..., :2], boxes[..., 2:]
    if center_point_box:
        low, high = first - second / 2, first + second / 2
    else:
        low, high = np.minimum(first, second), np.maximum(first, second)
    if score_threshold is None:
        eligible = np.ones(scores.shape, bool)
    else:
        eligible = scores > scalar(score_threshold, "score_threshold")
    tables = np.concatenate([low, high, (high - low).prod(2, keepdims=True)], 2).transpose(0, 2, 1).copy()
    selected = [np.empty((0, 3), np.int64)]
    for item, label in np.argwhere(eligible.any(2)):
        candidates = np.flatnonzero(eligible[item, label])
        candidates = candidates[np.argsort(-scores[item, label, candidates], kind="stable")]
        kept = _survivors(tables[item], candidates, limit, overlap)
        selected.append(np.stack(np.broadcast_arrays(item, label, kept), 1))
    return np.concatenate(selected, dtype=np.int64)
