"""Non-maximum suppression of overlapping boxes."""

import numpy as np

from ..arguments import scalar
from ..registry import op


def _survivors(low: np.ndarray, high: np.ndarray, candidates: np.ndarray, limit: int, threshold: float) -> list[int]:
    """Keep the best candidate, drop those that overlap it too much, and repeat."""
    kept: list[int] = []
    while candidates.size and len(kept) < limit:
        best, candidates = candidates[0], candidates[1:]
        kept.append(best)
        lows, highs = low[candidates], high[candidates]
        shared = np.maximum(np.minimum(highs, high[best]) - np.maximum(lows, low[best]), 0).prod(1)
        union = (highs - lows).prod(1) + (high[best] - low[best]).prod() - shared
        # Two boxes without area give NaN, which suppresses nothing.
        candidates = candidates[~(shared / union > threshold)]
    return kept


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
    selected = []
    for item, label in np.argwhere(eligible.any(2)):
        candidates = np.flatnonzero(eligible[item, label])
        candidates = candidates[np.argsort(-scores[item, label, candidates], kind="stable")]
        selected += [(item, label, box) for box in _survivors(low[item], high[item], candidates, limit, overlap)]
    return np.array(selected, np.int64).reshape(-1, 3)
