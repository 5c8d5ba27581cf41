"""Rewrites give what the graph as written gives, for NaN, infinities, empty tensors and the edges of integers too."""

import numpy as np
import pytest

from gpurt import onnx_backend
from tests.cases.builder import Builder
from tests.comparison import assert_matches, reference_session
from tests.passes.running import optimized

LOWEST = float(np.finfo(np.float32).min)


def assert_as_written(model, device, *all_feeds):
    prepared = onnx_backend.prepare(model, device.upper())
    session = reference_session(model.SerializeToString())
    for feeds in all_feeds:
        for actual, expected in zip(prepared.run(feeds), session.run(None, feeds), strict=True):
            assert_matches(actual, expected)


def with_entry(feeds, name, index, number):
    changed = feeds[name].copy()
    changed[index] = number
    return feeds | {name: changed}


@pytest.mark.parametrize(
    ("masking", "is_guarded"),
    [("-inf", False), ("-inf", True), ("lowest", False), ("inverted", False), ("added", False), ("added", True)],
)
def test_attention_with_keys_and_rows_that_are_masked_out(device, masking, is_guarded):
    g = Builder()
    q, k, v = g.input("n", 2, 3, 8), g.input("n", 2, "t", 8), g.input("n", 2, "t", 8)
    keep, scores = g.input(3, "t", dtype=bool), g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2]))
    scores = {
        "-inf": lambda: g.Where(keep, scores, -np.inf),
        "lowest": lambda: g.Where(keep, scores, LOWEST),
        "inverted": lambda: g.Where(g.Not(keep), -np.inf, scores),
        "added": lambda: g.Add(scores, g.Where(keep, 0.0, -np.inf)),
    }[masking]()
    weights = g.Softmax(scores)
    model = g.model(g.MatMul(g.Where(g.IsNaN(weights), 0.0, weights) if is_guarded else weights, v))
    assert "Attention" in {node.op_type for node in optimized(model)}
    feeds = g.feeds({"n": 2, "t": 5}) | {keep: np.array([[1, 1, 0, 1, 0], [1, 0, 0, 0, 1], [0, 0, 0, 0, 0]], bool)}
    hostile = [
        with_entry(feeds, name, np.s_[0, 1, row, 3], number)
        for name, row in ((k, 2), (k, 0), (q, 1), (v, 2))
        for number in (np.nan, np.inf)
    ]
    both = with_entry(hostile[2], v, np.s_[0, 1, 0, 5], np.nan)
    assert_as_written(model, device, feeds, *hostile, both, g.feeds({"n": 2, "t": 0}))
