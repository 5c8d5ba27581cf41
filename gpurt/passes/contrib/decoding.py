"""What language models have: rotary positions, and attention with shared key heads over a cache."""

import numpy as np
import onnx_ir as ir

from gpurt.graph.caches import EXTEND_CACHE
from gpurt.passes.contrib.attention import merge_heads, split_heads
from gpurt.passes.contrib.spelling import Results, Speller, spelling

_INT64 = int(ir.DataType.INT64)


def _table_width(op: Speller, index: int) -> int:
    if not isinstance(half := op.shape(index)[1], int):
        raise ValueError("its tables of cosines and sines need a fixed width")
    return 2 * half


@spelling("RotaryEmbedding")
def rotary_embedding(op: Speller) -> ir.Value:
    op.refuse_options("is_packed_batching")
    if op.attribute("scale", 1.0) != 1:
        raise ValueError("its option scale is not implemented")
    x, positions, heads = op.value(0), op.value(1), op.attribute("num_heads")
    if op.rank(1) < 2:  # Where every sequence starts.
        steps = op("Add", op("Reshape", positions, [1]), op.count_to(op.size(x, -2)))
        positions = op("Expand", steps, op("Concat", op("Shape", x, end=1), [1], axis=0))
    if op.rank() == 3 and not heads:
        if not isinstance(width := op.shape()[2], int):
            raise ValueError("it needs num_heads, or an input of fixed width")
        heads = width // _table_width(op, 2)
    options = {name: op.attribute(name) for name in ("interleaved", "rotary_embedding_dim")}
    return op("RotaryEmbedding", x, op.value(2), op.value(3), positions, num_heads=heads or None, **options)


def _projections(op: Speller) -> list[ir.Value]:
    counts = [op.attribute(name) for name in ("num_heads", "kv_num_heads", "kv_num_heads")]
    if op.has(1):
        return [split_heads(op, op.value(index), count) for index, count in enumerate(counts)]
    return op.several("Split", 3, split_heads(op, op.value(0), sum(counts)), counts, axis=1)


def _evicted(op: Speller, count: ir.Value, room: ir.Value) -> ir.Value:
    """How many of that many tokens a sliding cache has dropped. It drops its spare rows all at once."""
    step = op("Sub", room, np.array(op.attribute("local_window_size") - 1))
    over = op("Max", op("Sub", count, room), np.array(0))
    return op("Mul", op("Div", op("Add", over, op("Sub", step, np.array(1))), step), step)


def _slid(op: Speller, staged: ir.Value, dropped: ir.Value, room: ir.Value) -> ir.Value:
    last = op("Sub", op.size(staged, 2), np.array(1))  # What follows the rows that are left may be anything.
    rows = op("Unsqueeze", op("Min", op("Add", op.count_to(room), dropped), last), [1, 3])
    return op("GatherElements", staged, op("Expand", rows, op("Shape", op.value(3))), axis=2)


def _turned(op: Speller, query: ir.Value, key: ir.Value, positions: ir.Value, is_first: ir.Value) -> list[ir.Value]:
    if op.has(9):  # Of a first prompt's positions, only the first counts.
        first = op("Slice", op("Reshape", op.value(9), [-1]), [0], [1])
        positions = op("Where", is_first, op("Add", first, positions), op.value(9))
    options = {"interleaved": op.attribute("rotary_interleaved"), "rotary_embedding_dim": _table_width(op, 7)}
    return [op("RotaryEmbedding", x, op.value(7), op.value(8), positions, **options) for x in (query, key)]


@spelling("GroupQueryAttention")
def group_query_attention(op: Speller) -> Results:
    """Each sequence has its own length, and its new rows go straight after its own part of the cache."""
    slides, window = op.attribute("sliding_window_cache"), op.attribute("local_window_size", -1)
    op.refuse_options("kv_cache_bit_width")
    op.refuse_inputs(*range(10 if slides else 11, len(op.node.inputs)))
    if op.attribute("smooth_softmax") == 1:
        raise ValueError("its option smooth_softmax is not implemented")
    if slides and (window <= 0 or not op.has(3)):
        raise ValueError("a sliding cache needs a past and a local_window_size")
    query, key, value = _projections(op)
    pasts = [op.optional(index) or op("Slice", new, [0], [0], [2]) for index, new in ((3, key), (4, value))]
    count, held, total = op.size(query, 2), op.size(pasts[0], 2), op.value(6)
    ends = op("Add", op("Reshape", op("Cast", op.value(5), to=_INT64), [-1, 1]), np.array(1))
    is_first = op("Equal", count, op("Squeeze", op("Cast", total, to=_INT64)))  # Such a prompt may be padded.
    starts = op("Where", is_first, np.array(0), op("Sub", ends, count))
    positions = op("Add", starts, op.count_to(count))
    if op.attribute("do_rotary"):
        query, key = _turned(op, query, key, positions, is_first)

    gone = _evicted(op, starts, held) if slides else None
    if gone is not None:  # The new rows go after those that are left, in a copy with room for all.
        starts, total = op("Sub", starts, gone), op("Add", held, count)
    starts = op("Reshape", starts, [-1])
    key, value = (
        op(EXTEND_CACHE, past, held, new, total, starts) for past, new in zip(pasts, (key, value), strict=True)
    )
    slots = op.count_to(op.size(key, 2))
    slots = slots if gone is None else op("Add", slots, op("Unsqueeze", gone, [1, 3]))

    newest = op("Unsqueeze", positions, [1, 3])
    # Each comparison has the whole mask's shape, so that one kernel makes them all.
    slots = op("Expand", slots, op("Shape", newest))
    seen = op("Less", slots, op("Unsqueeze", ends, [1, 3]))
    if op.attribute("causal", 1):
        seen = op("And", seen, op("LessOrEqual", slots, newest))
    if window >= 0:
        seen = op("And", seen, op("Greater", op("Add", slots, np.array(window)), newest))
    if op.has(10):
        spare = op("Sub", op("Shape", key, start=2, end=3), op("Shape", op.value(10), start=3))
        bias = op("Pad", op.value(10), op("Concat", [0], spare, axis=0), None, [3])
        seen = op("Where", seen, bias, op.number(-np.inf, bias))
    options = {name: op.attribute(name) or None for name in ("scale", "softcap")}
    result = merge_heads(op, op("Attention", query, key, value, seen, **options))
    if gone is not None:
        key, value = (_slid(op, each, op("Sub", _evicted(op, ends, held), gone), held) for each in (key, value))
    return [result, key, value]
