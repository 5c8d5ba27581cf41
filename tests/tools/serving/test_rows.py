"""Which models may be batched. ONNX Runtime shows that each verdict is the true one."""

import numpy as np
import pytest

from gpurt.tools.serving.runner import Recipe
from tests.cases.table import all_cases
from tests.tools.serving.models import assert_same, reference, runner_for, save

CONSTANTS = """<int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] last = {-1},
    int64[1] before_all = {-99999999999}, int64 first = {0}, int64 second = {1}, int64[2] flat = {-1, 4},
    int64[3] back = {-1, 2, 4}, int64[3] across = {2, -1, 4}, int64[6] shift = {1, 0, 0, -1, 0, 0},
    int64[6] inner_shift = {0, 1, 0, 0, -1, 0}, int64[3] twice = {2, 1, 1}, float[4] scale = {1, 2, 3, 4},
    float[4, 4] w = {1, 2, 3, 4, 0, 1, 0, 1, 2, 0, 0, 1, 3, 1, 2, 0}, float[2, 2, 1] k = {1, 2, 3, 4},
    float[1, 1, 4] rw = {1, -1, 0.5, 0}, float[1, 1, 1] rr = {0.5}>"""
APART = {
    "softmax": "y = Softmax<axis = 1>(x)",
    "product": "y = MatMul(x, w)",
    "product of rows": "t = Transpose<perm = [0, 2, 1]>(x) y = MatMul(x, t)",
    "merged with another axis": "f = Reshape(x, flat) g = Gemm(f, w) y = Reshape(g, back)",
    "moved and moved back": "t = Transpose<perm = [1, 0, 2]>(x) s = Softmax<axis = 0>(t) "
    "y = Transpose<perm = [1, 0, 2]>(s)",
    "shape arithmetic": "s = Shape(x) c = ConstantOfShape(s) e = Expand(scale, s) y = Sum(x, c, e)",
    "mean": "m = ReduceMean(x, two) y = Sub(x, m)",
    "layer norm": "y = LayerNormalization(x, scale)",
    "running sum": "y = CumSum(x, second)",
    "reversed": "y = Slice(x, last, before_all, one, last)",
    "shifted": "y = Pad(x, inner_shift)",
    "picked": "y = Gather<axis = 1>(x, first)",
    "joined": "y = Concat<axis = 2>(x, x)",
    "convolution": "y = Conv(x, k)",
    "einsum": 'y = Einsum<equation = "nij,nkj->nik">(x, x)',
    "attention": "y = Attention<q_num_heads = 2, kv_num_heads = 2>(x, x, x)",
    "recurrent": "t = Transpose<perm = [1, 0, 2]>(x) r = RNN<hidden_size = 1>(t, rw, rr) "
    "y = Transpose<perm = [2, 0, 1, 3]>(r)",
}
MIXED = {
    "softmax": "y = Softmax<axis = 0>(x)",
    "moved": "t = Transpose<perm = [1, 2, 0]>(x) s = Softmax(t) y = Transpose<perm = [2, 0, 1]>(s)",
    "mean": "m = ReduceMean(x, zero) y = Sub(x, m)",
    "largest": "m = ReduceMax(x) y = Div(x, m)",
    "layer norm": "y = LayerNormalization<axis = 0>(x, scale)",
    "running sum": "y = CumSum(x, first)",
    "reversed": "y = Slice(x, last, before_all, zero, last)",
    "shifted": "y = Pad(x, shift)",
    "first row": "r = Gather(x, zero) y = Add(x, r)",
    "joined": "c = Concat<axis = 0>(x, x) s = Constant<value_ints = [-1, 16]>() y = Reshape(c, s)",
    "tiled": "c = Tile(x, twice) s = Constant<value_ints = [-1, 16]>() y = Reshape(c, s)",
    "reshaped across": "r = Reshape(x, across) y = Transpose<perm = [1, 0, 2]>(r)",
    "count of rows": "s = Shape<end = 1>(x) n = Cast<to = 1>(s) y = Div(x, n)",
    "number of the row": "s = Shape(x) n = Gather(s, first) r = Range(first, n, second) y = Cast<to = 1>(r)",
    "all pairs": "f = Flatten(x) t = Transpose(f) p = MatMul(f, t) y = MatMul(p, f)",
    "einsum": 'y = Einsum<equation = "nij,mij->nij">(x, x)',
    "one scale for all": "q, s, z = DynamicQuantizeLinear(x) y = Cast<to = 1>(q)",
    "attention over rows": "t = Transpose<perm = [1, 0, 2]>(x) "
    "a = Attention<q_num_heads = 2, kv_num_heads = 2>(t, t, t) y = Transpose<perm = [1, 0, 2]>(a)",
    "recurrent over rows": "y = RNN<hidden_size = 1>(x, rw, rr)",
    "in a branch": "m = ReduceMax<keepdims = 0>(x) c = Cast<to = 9>(m) "
    "y = If(c) <then_branch = a () => (float[n, 2, 4] p) { p = Softmax<axis = 0>(x) },"
    " else_branch = b () => (float[n, 2, 4] q) { q = Neg(x) }>",
    "indices of maxima": "m, i = MaxPool<kernel_shape = [2]>(x) y = Cast<to = 1>(i)",
    "rows last": "y = Transpose(x)",
}
REQUESTS = [
    {"x": np.random.default_rng(rows).normal(0, 9 / rows**2, (rows, 2, 4)).astype(np.float32)} for rows in (2, 1, 3)
]


def saved(folder, body):
    return save(folder, f"(float[n, 2, 4] x) => (float[] y) {CONSTANTS} {{ {body} }}")


@pytest.mark.parametrize("name", APART)
def test_independent_rows_are_batched(name, tmp_path):
    runner, recipe = runner_for(path := saved(tmp_path, APART[name]))
    assert recipe.outline.why_unbatched is None
    for found, expected in zip(runner.run(REQUESTS), map(reference(path), REQUESTS), strict=True):
        assert_same(found, expected)


@pytest.mark.parametrize("name", MIXED)
def test_rows_that_mix_are_not(name, tmp_path):
    run = reference(path := saved(tmp_path, MIXED[name]))
    joined, alone = run({"x": np.concatenate([each["x"] for each in REQUESTS])})["y"], run(REQUESTS[-1])["y"]
    assert joined[3:].shape != alone.shape or not np.allclose(joined[3:], alone)
    recipe = Recipe.of(path, {})
    assert "may mix" in recipe.outline.why_unbatched or "output 'y'" in recipe.outline.why_unbatched
    assert recipe.batch_key(REQUESTS[0]) is None


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("(float[1, 4] x) => (float[1, 4] y) { y = Neg(x) }", "axis 0 of the input 'x' is not open"),
        ("(float[n] x, float k) => (float[n] y) { y = Mul(x, k) }", "axis 0 of the input 'k' is not open"),
        ("(float[n] x) => (float[n] y, float c) { y = Neg(x) c = Constant<value_float = 1.0>() }", "output 'c'"),
        ("(float[n] x) => (float[n] y) { r = RandomNormal<shape = [1]>() y = Add(x, r) }", "RandomNormal"),
        ("(float[n] x) => (int64[1, m] y) { y = NonZero(x) }", "NonZero"),
    ],
)
def test_the_reason_is_given(text, reason, tmp_path):
    assert reason in Recipe.of(save(tmp_path, text), {}).outline.why_unbatched


def test_the_verdict_holds_across_the_case_table(tmp_path):
    compared = 0
    for case in all_cases():
        path, builder = case.save(tmp_path)
        recipe = Recipe.of(path, {})
        pairs = [[builder.feeds(sizes, seed) for seed in (0, 1)] for sizes in case.sizes[:2]]
        for pair in (pair for pair in pairs if recipe.batch_key(pair[0]) is not None):
            run, compared = reference(path), compared + 1
            alone = list(map(run, pair))
            for name, found in run({name: np.concatenate([x[name] for x in pair]) for name in pair[0]}).items():
                expected = np.concatenate([each[name] for each in alone])
                np.testing.assert_allclose(found, expected, 1e-3, 1e-4, err_msg=case.name, strict=True)
    assert compared > 100


def test_a_request_that_relies_on_broadcasting_runs_alone(tmp_path):
    recipe = Recipe.of(save(tmp_path, "(float[n] a, float[m] b) => (float[n] y) { y = Add(a, b) }"), {})
    keys = [recipe.batch_key({"a": np.ones(a), "b": np.ones(b)}) for a, b in ((2, 2), (3, 3), (2, 1), (0, 0))]
    assert keys == [((), ()), ((), ()), None, None]
