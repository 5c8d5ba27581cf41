"""Sizes that depend on data stay on the device. `tests/model_suite/test_padded_ops.py` tries every rewrite."""

import pickle
import re

import numpy as np
import pytest
from onnx import TensorProto

import gpurt
from gpurt.build.lower import lower
from gpurt.build.settings import Settings
from gpurt.graph.edit import scalar, walk
from gpurt.plan import report
from gpurt.plan.steps import Segment, TrimStep
from tests.cases.builder import Builder
from tests.comparison import assert_all_match, reference_session
from tests.planning import plan_for_h100


def saved(g, outputs, folder):
    (path := folder / "model.onnx").write_bytes(g.model(outputs).SerializeToString())
    return path


def detector(g):
    """A head of 4 + 3 channels, then what PyTorch exports of a threshold, a top k and NMS for each class."""
    head = g.Conv(g.input(1, 3, "h", "w"), g.weight(7, 3, 3, 3), strides=[2, 2])
    rows = g.Transpose(g.Reshape(head, [7, -1]))
    scores = g.Slice(rows, [4], [7], [1])
    found = g.Transpose(g.NonZero(g.Greater(scores, 1.0)))
    count = g.ReduceMin(g.Concat([40], g.Shape(found, end=1), axis=0))
    best, order = g.TopK(g.GatherND(scores, found), count, outputs=2)
    places, labels = (g.Gather(g.Gather(found, order), column, axis=1) for column in (0, 1))
    boxes = g.Gather(g.Slice(rows, [0], [4], [1]), places)

    def suppress():
        apart = g.Mul(g.Cast(labels, to=TensorProto.FLOAT), g.Mul(g.ReduceMax(g.Abs(boxes), keepdims=0), 3.0))
        moved = g.Unsqueeze(g.Add(boxes, g.Unsqueeze(apart, [1])), [0])
        return g.Gather(g.NonMaxSuppression(moved, g.Unsqueeze(best, [0, 1]), [2**63 - 1], [0.2]), 2, axis=1)

    nothing = g.subgraph(lambda: g.constant(np.zeros(0, np.int64)))
    kept = g.If(g.Equal(g.Size(boxes), 0), then_branch=nothing, else_branch=g.subgraph(suppress))
    return [g.Gather(each, g.Slice(kept, [0], [15])) for each in (boxes, best, labels)]


def test_a_detector_is_one_segment_with_one_wait(emulator, cuda, cupy, tmp_path):
    path = saved(g := Builder(), detector(g), tmp_path)
    model, reference = gpurt.load(path, device=cuda), reference_session(path)
    assert [type(step) for step in model._plan.steps] == [Segment, TrimStep]
    model.run(g.feeds({"h": 41, "w": 41}))
    counts = set()

    def costs():
        return np.array([emulator.synchronizations, emulator.graph_replays, emulator.launches, emulator.copies])

    for side, scale in ((41, 1), (7, 1), (9, 0), (18, 1), (7, 1)):
        feeds = {name: x * scale for name, x in g.feeds({"h": side, "w": side}).items()}
        before, outputs = costs(), model.run(feeds)
        assert list(costs() - before) == [1, 1, 0, 2]
        assert_all_match(outputs, expected := reference.run(None, feeds))
        counts.add(len(expected[0]))
    assert {0, 15} < counts
    on_device = model.run({name: cupy.asarray(x) for name, x in feeds.items()})
    assert_all_match({name: each.get() for name, each in on_device.items()}, expected)
    assert_all_match(pickle.loads(pickle.dumps(model)).run(feeds), expected)


def test_suppression_stops_at_the_boxes_that_are_kept(tmp_path):
    lowered = lower(saved(g := Builder(), detector(g), tmp_path), Settings(None, "fp32"))
    assert [scalar(node.inputs[2]) for node in walk(lowered.graph) if node.op_type == "NonMaxSuppression"] == [15]


def positive(g, x):
    return g.Compress(x, g.Greater(x, 0.0))


@pytest.mark.parametrize(
    ("size", "build", "reason"),
    [
        ("n", lambda g, a: g.Sub(g.Unsqueeze(a, [1]), a), "Sub node .* over 8 times the memory"),
        (20_000, lambda g, a: g.Sub(g.Unsqueeze(a, [1]), a), "Sub node .* would take 1,526 MiB"),
        (99, lambda g, a: g.Conv(g.Unsqueeze(a, [0, 1]), g.weight(2, 1, 3)), "Conv node .* true size of axis 3"),
        (99, lambda g, a: g.Hardmax(a), "Hardmax node .* has no kernel"),
    ],
)
def test_explain_says_why_the_host_waits_early(size, build, reason, tmp_path):
    g = Builder()
    plan = plan_for_h100(saved(g, build(g, positive(g, g.input(size))), tmp_path))
    text = "\n".join(report.describe_steps(plan))
    assert re.search(f"The host waits for sizes that depend on the data, because {reason}", text), text


def test_results_from_before_an_early_wait_outlive_their_segment(cuda, tmp_path):
    g = Builder()
    kept = positive(g, g.input("n"))
    path = saved(g, [g.Sub(g.Unsqueeze(kept, [1]), kept), kept], tmp_path)
    model = gpurt.load(path, device=cuda)
    for feeds in map(g.feeds, ({"n": 30}, {"n": 0})):
        assert_all_match(model.run(feeds), reference_session(path).run(None, feeds))


def test_the_true_sizes_are_checked_and_not_the_bounds(cuda, tmp_path):
    g = Builder()
    kept = positive(g, g.input("n"))
    model = gpurt.load(
        saved(g, [g.Reshape(kept, [2]), g.Gather(kept, g.input(1, dtype=np.int64))], tmp_path), device=cuda
    )
    with pytest.raises(gpurt.Error, match=r"Reshape node .*\[3\].* as many elements"):
        model(np.float32([1, -1, 2, 3]), np.int64([0]))
    with pytest.raises(gpurt.Error, match="index is out of range"):
        model(np.float32([1, -1, 2, -3]), np.int64([2]))
    assert [each.tolist() for each in model(np.float32([1, -1, 2, -3]), np.int64([-1]))] == [[1, 2], [2]]
