"""What language models have: rotary positions, and attention with shared key heads over a cache."""

import numpy as np
import onnx_ir as ir

from gpurt.passes.contrib.attention import merge_heads, split_heads
from gpurt.passes.contrib.spelling import Results, Speller, spelling

_INT64 = int(ir.DataType.INT64)
_OUT_OF_RANGE = np.array(2**31 - 1)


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


def _present(op: Speller, new: ir.Value, past: ir.Value | None, sources: ir.Value) -> ir.Value:
    """`sources` counts through a row of zeros, then the new rows, then the past ones."""
    rows = op("Pad", new, [0, 0, 1, 0, 0, 0, 0, 0])
    rows = op("Transpose", rows if past is None else op("Concat", rows, past, axis=2), perm=[0, 2, 1, 3])
    return op("Transpose", op("GatherND", rows, op("Unsqueeze", sources, [2]), batch_dims=1), perm=[0, 2, 1, 3])


@spelling("GroupQueryAttention")
def group_query_attention(op: Speller) -> Results:
    """Each sequence has its own length, and its new rows go straight after its own part of the cache."""
    op.refuse_options("sliding_window_cache", "kv_cache_bit_width")
    op.refuse_inputs(*range(9, len(op.node.inputs)))
    if op.attribute("smooth_softmax") == 1 or not op.attribute("causal", 1):
        raise ValueError("only plain causal attention is implemented")
    query, key, value = _projections(op)
    count, total = op.size(query, 2), op("Squeeze", op("Cast", op.value(6), to=_INT64))
    capacity = op("Max", total, op.size(op.value(3), 2)) if op.has(3) else total
    ends = op("Add", op("Reshape", op("Cast", op.value(5), to=_INT64), [-1, 1]), np.array(1))
    # A first prompt may be padded on the right.
    starts = op("Where", op("Equal", count, total), np.array(0), op("Sub", ends, count))
    positions, slots = op("Add", starts, op.count_to(count)), op.count_to(capacity)
    if op.attribute("do_rotary"):
        options = {"interleaved": op.attribute("rotary_interleaved"), "rotary_embedding_dim": _table_width(op, 7)}
        query, key = (op("RotaryEmbedding", x, op.value(7), op.value(8), positions, **options) for x in (query, key))

    among_new = op("Add", op("Sub", slots, starts), np.array(1))
    sources = op("Where", op("Greater", among_new, count), np.array(0), among_new)
    sources = op("Where", op("Less", slots, starts), op("Add", slots, op("Add", count, np.array(1))), sources)
    fits = op("And", op("GreaterOrEqual", starts, np.array(0)), op("LessOrEqual", ends, capacity))
    sources = op("Where", fits, sources, _OUT_OF_RANGE)  # So that lengths that the cache cannot have raise.
    key, value = _present(op, key, op.optional(3), sources), _present(op, value, op.optional(4), sources)

    newest = op("Unsqueeze", positions, [1, 3])
    seen = op("And", op("LessOrEqual", slots, newest), op("Less", slots, op("Unsqueeze", ends, [1, 3])))
    if (window := op.attribute("local_window_size", -1)) >= 0:
        seen = op("And", seen, op("Greater", slots, op("Sub", newest, np.array(window))))
    options = {name: op.attribute(name) or None for name in ("scale", "softcap")}
    return [merge_heads(op, op("Attention", query, key, value, seen, **options)), key, value]
