"""Every rewrite for sizes that depend on data, against ONNX Runtime. Their kernels take too long to build for CI."""

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper

import gpurt
from gpurt.plan.steps import HostStep, TrimStep
from tests.cases.builder import Builder
from tests.comparison import assert_all_match, reference_session

INT64, FLOAT = TensorProto.INT64, TensorProto.FLOAT
END = 2**63 - 1


def rows(g, x, column=0, least=0.0):
    return g.Compress(x, g.Greater(g.Gather(x, column, axis=1), least), axis=0)


def length(g, x):
    return g.Shape(x, end=1)


def either(g, condition, if_true, if_false):
    return g.If(condition, then_branch=g.subgraph(if_true), else_branch=g.subgraph(if_false))


def is_empty(g, x):
    return g.Equal(g.Size(x), 0)


def positives(g, x):
    return g.ReduceSum(g.Cast(g.Greater(g.Gather(x, 0, axis=1), 0.0), to=INT64))


def images(g, a):
    return g.Tile(g.Reshape(a, [-1, 1, 2, 3]), [1, 3, 2, 2])


# Each takes the builder, x of shape [n, 6], and two selections of its rows.
MODELS = {
    "flat_compress": lambda g, x, a, b: g.Compress(a, g.Greater(g.Reshape(a, [-1]), 0.5)),
    "nonzero_of_padded_columns": lambda g, x, a, b: g.NonZero(g.Relu(g.Transpose(a))),
    "transposed_output": lambda g, x, a, b: g.Transpose(a),
    "pairs": lambda g, x, a, b: g.Sub(g.Unsqueeze(a, [1]), g.Slice(b, [0], [7])),
    "reshape_across_padding": lambda g, x, a, b: g.Reshape(g.Transpose(a), [-1, 2]),
    "reshape_into_padded_rows": lambda g, x, a, b: g.Neg(g.Reshape(a, [3, -1])),
    "concat": lambda g, x, a, b: g.Concat(a, x, b, axis=0),
    "long_concat": lambda g, x, a, b: g.Neg(g.Concat(a, b, a, x, b, a, axis=0)),
    "concat_along_columns": lambda g, x, a, b: g.Concat(g.Transpose(b), g.Transpose(a), axis=1),
    "slices": lambda g, x, a, b: [g.Slice(a, *cut) for cut in (([1], [END]), ([-2], [END]), ([0], [-1]), ([2], [5]))],
    "stepped_slices": lambda g, x, a, b: [g.Slice(a, [-1], [-END], [0], [-1]), g.Slice(a, [1], [END], [0], [2])],
    "slice_by_a_count": lambda g, x, a, b: [g.Slice(x, [0], length(g, a)), g.Slice(x, length(g, a), [END])],
    "slice_by_data": lambda g, x, a, b: g.Neg(g.Slice(x, [1], positives(g, x))),
    "split": lambda g, x, a, b: g.Split(
        g.Neg(g.Concat(a, b, axis=0)), g.Concat(length(g, a), length(g, b), axis=0), outputs=2
    ),
    "tile": lambda g, x, a, b: g.Tile(a, [2, 3]),
    "pad": lambda g, x, a, b: g.Pad(g.Concat(a, x, axis=0), [1, 0, 2, 1], np.float32(7)),
    "pad_to_a_size": lambda g, x, a, b: g.Pad(a, g.Concat([0, 0], g.Sub([50], length(g, a)), [0], axis=0)),
    "range": lambda g, x, a, b: g.Range(g.Size(b), g.Add(g.Size(a), g.Size(b)), np.int64(4)),
    "filled": lambda g, x, a, b: g.ConstantOfShape(g.Shape(a), value=numpy_helper.from_array(np.int32([3]))),
    "expand": lambda g, x, a, b: g.Expand(g.Slice(a, [0], [1]), g.Shape(a)),
    "a_count_of_one_broadcasts": lambda g, x, a, b: g.Add(a, g.Slice(a, [0], [1])),
    "counts_as_numbers": lambda g, x, a, b: [g.Div(x, g.Cast(g.Add(g.Size(a), 1), to=FLOAT)), g.Shape(b)],
    "sums": lambda g, x, a, b: [g.ReduceSum(a, [0]), g.ReduceProd(a, [0]), g.ReduceL2(a), g.ReduceMean(a, [1])],
    "extremes": lambda g, x, a, b: [g.ReduceMax(g.Neg(a), [0]), g.ReduceMin(a, [0])],
    "mean_and_argmax": lambda g, x, a, b: [
        each(g.Concat(g.Slice(x, [0], [1]), a, axis=0)) for each in (g.ReduceMean, g.ArgMax, g.ArgMin)
    ],
    "softmax_and_cumsum": lambda g, x, a, b: [g.Softmax(a, axis=0), g.CumSum(a, np.int64(0), reverse=1)],
    "products": lambda g, x, a, b: [g.MatMul(a, g.Transpose(g.Slice(b, [0], [7]))), g.MatMul(g.Transpose(a), a)],
    "layer_norm": lambda g, x, a, b: g.LayerNormalization(a, g.normal(6), g.normal(6)),
    "convolution": lambda g, x, a, b: g.GlobalAveragePool(
        g.Resize(g.Conv(images(g, a), g.weight(8, 3, 3, 3)), None, [1.0, 1.0, 2.0, 2.0])
    ),
    "sorted": lambda g, x, a, b: g.TopK(a, length(g, a), axis=0, outputs=2),
    "k_from_data": lambda g, x, a, b: g.TopK(x, g.Min(positives(g, x), [4]), axis=0, outputs=2),
    "last_row": lambda g, x, a, b: g.Gather(g.Concat(x, a, axis=0), [-1, 0]),
    "scatter": lambda g, x, a, b: g.ScatterND(
        x, g.Transpose(g.NonZero(g.Greater(g.Gather(x, 0, axis=1), 0.0))), g.Neg(a)
    ),
    "gather_elements": lambda g, x, a, b: g.GatherElements(a, g.ArgMax(a, axis=1), axis=1),
    "unique_as_met": lambda g, x, a, b: g.Unique(g.Round(g.Concat(x, a, axis=0)), sorted=0, outputs=4),
    "unique_rows": lambda g, x, a, b: g.Unique(g.Sign(g.Slice(x, [0], [3], [1])), axis=0, outputs=4),
    "branch_not_taken_would_fail": lambda g, x, a, b: either(
        g, is_empty(g, a), lambda: g.ReduceMin(x, [0], keepdims=0), lambda: g.Gather(a, g.Sub(g.Size(a), g.Size(a)))
    ),
    "branch_with_an_index_out_of_range": lambda g, x, a, b: either(
        g, is_empty(g, a), lambda: g.Slice(x, [0], [0]), lambda: g.Gather(a, g.Sub(length(g, a), [1]))
    ),
    "branch_on_data": lambda g, x, a, b: either(
        g, g.Greater(g.ReduceSum(x), 0.0), lambda: g.Concat(x, x, axis=0), lambda: rows(g, x, 2)
    ),
    "nested_branches": lambda g, x, a, b: either(
        g, is_empty(g, a), lambda: g.Neg(x), lambda: either(g, is_empty(g, b), lambda: g.Abs(a), lambda: g.Neg(b))
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_it_waits_only_at_the_end_and_matches_onnx_runtime(name, cuda, tmp_path, monkeypatch):
    monkeypatch.setenv("GPURT_SEPARATE_BUFFERS", "1")
    g = Builder()
    x = g.input("n", 6)
    content = g.model(MODELS[name](g, x, rows(g, x), rows(g, x, 1, 0.4))).SerializeToString()
    (path := tmp_path / "model.onnx").write_bytes(content)
    model, reference = gpurt.load(path, device=cuda), reference_session(content)
    steps = [step for step in model._plan.walk() if not isinstance(step, HostStep) or step.node.op_type != "Identity"]
    assert not any(isinstance(step, HostStep) or (isinstance(step, TrimStep) and step.reason) for step in steps), (
        model.explain()
    )
    assert len(model._plan.segments) == 1
    monkeypatch.setattr(model._executor, "_host_plan", None)
    mixed = np.random.default_rng(0).standard_normal((37, 6), np.float32)
    for data in (mixed, mixed[3:12], np.abs(mixed[:5]) + 1, -np.abs(mixed[:4]), np.abs(mixed[:1])):
        assert_all_match(model.run({x: data}), reference.run(None, {x: data}), label=f"on {len(data)} rows")
