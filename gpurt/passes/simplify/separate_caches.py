"""ONNX's Attention may join a past to its keys and values. That becomes a Concat, as in other exports."""

import numpy as np
import onnx_ir as ir

from gpurt.graph.edit import replace
from gpurt.graph.facts import BOOL, UnknownError, facts
from gpurt.passes.contrib.attention import split_heads
from gpurt.passes.contrib.spelling import Speller

_HEAD_COUNTS = ("q_num_heads", "kv_num_heads", "kv_num_heads")


def separate_cache(node: ir.Node) -> bool:
    """Whether it replaced the node."""
    if node.op_type != "Attention" or not _has_plain_cache(op := Speller(node)):
        return False
    counts = list(map(op.attribute, _HEAD_COUNTS))
    query, *new = (op.value(i) if op.rank(i) == 4 else split_heads(op, op.value(i), counts[i]) for i in range(3))
    key, value = (op("Concat", op.value(4 + i), new[i], axis=2) for i in range(2))
    result = op("Attention", query, key, value, _mask(op, query, key), **op.attributes("is_causal", *_HEAD_COUNTS))
    if op.rank() == 3:
        width = op("Mul", op("Shape", result, start=3), [counts[0]])
        result = op("Reshape", op("Transpose", result, perm=[0, 2, 1, 3]), op("Concat", [0, 0], width, axis=0))
    replace(node, result, key, value)
    return True


def _has_plain_cache(op: Speller) -> bool:
    has_window = any(op.attribute(f"{side}_window_size", -1) >= 0 for side in ("left", "right"))
    if not (op.has(4) and op.has(5)) or op.has(6) or op.needs_output(3) or has_window:
        return False
    try:
        ranks, types = [op.rank(index) for index in op.indices], {op.dtype(index) for index in (0, 1, 2, 4, 5)}
    except UnknownError:
        return False
    has_heads = ranks[:3] == [4] * 3 or (ranks[:3] == [3] * 3 and all(map(op.attribute, _HEAD_COUNTS)))
    return bool(has_heads) and ranks[-2:] == [4, 4] and len(types) == 1 and not (op.has(3) and _may_be_short(op))


def _may_be_short(op: Speller) -> bool:
    """A mask of a fixed length that is short is padded, which only NumPy does."""
    total = op.shape(4)[2] + op.shape(1)[-2]
    return not op.rank(3) or (isinstance(width := op.shape(3)[-1], int) and width not in (1, total))


def _mask(op: Speller, query: ir.Value, key: ir.Value) -> ir.Value | None:
    mask = op.optional(3)
    if not op.attribute("is_causal"):
        return mask
    newest = op("Unsqueeze", op("Add", op.count_to(op.size(query, 2)), op.size(op.value(4), 2)), [1])
    seen = op("LessOrEqual", op.count_to(op.size(key, 2)), newest)
    if mask is None:
        return seen
    return op("And", seen, mask) if facts(mask).dtype == BOOL else op("Where", seen, mask, op.number(-np.inf, mask))
