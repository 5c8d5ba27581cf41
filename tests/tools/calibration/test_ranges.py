"""What `calibrate` takes, and the ranges that it finds."""

import io
import tracemalloc

import numpy as np
import pytest

import gpurt
from tests.tools.calibration.networks import linear, saved


@pytest.fixture
def path(tmp_path):
    return saved(linear, tmp_path)[0]


def rows(values):
    """In batches of several sizes, read only once."""
    return iter(np.split(np.float32(values).reshape(-1, 16), [1, 1, 40, 300]))


def test_minmax_is_the_extremes(path):
    values = np.random.default_rng(0).normal(1, 3, 16000).astype(np.float32)
    table = gpurt.calibrate(path, rows(values), "minmax")
    assert (table.ranges, table.samples) == ({"c0": (values.min(), values.max())}, 5)


@pytest.mark.parametrize("percentile", [np.int64(90), 99.9, 100])
@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_percentile_is_numpys_in_any_order(path, percentile, scale):
    values = np.float32(np.maximum(np.random.default_rng(0).laplace(size=16000), -0.5).round(3) * scale)
    rising = values[np.argsort(np.abs(values))]
    found = [gpurt.calibrate(path, rows(x), "percentile", percentile=percentile) for x in (rising, rising[::-1])]
    assert found[0].ranges == found[1].ranges
    expected = np.percentile(np.abs(values), percentile, method="inverted_cdf")
    assert found[0].ranges["c0"] == pytest.approx(
        (-0.5 * scale, float(expected)), rel=0, abs=float(values.max()) / 2048
    )


def test_entropy_drops_outliers_and_keeps_an_even_spread(path):
    random = np.random.default_rng(0)
    even, bell = random.uniform(0, 5, 160000), random.normal(size=160000)
    assert gpurt.calibrate(path, rows(even), "entropy").ranges["c0"] == pytest.approx((0, 5), abs=0.1)
    bell[-1] = 40
    low, high = gpurt.calibrate(path, rows(bell), "entropy").ranges["c0"]
    assert -6 < low < -3 and 3 < high < 6


@pytest.mark.parametrize("method", ["minmax", "percentile", "entropy"])
@pytest.mark.parametrize("value", [0, -2.5])
def test_a_constant_input_is_kept(path, method, value):
    x = np.full((2, 16), value, np.float32)
    model = gpurt.load(path, "cpu", "int8", calibration=gpurt.calibrate(path, [x], method))
    np.testing.assert_allclose(model(x), gpurt.load(path, "cpu")(x), rtol=0.02, atol=1e-5)


def test_every_form_of_sample(tmp_path):
    path, _ = saved(lambda g: g.MatMul(g.Sub(g.input("n", 16), g.input("n", 16)), g.weight(16, 4)), tmp_path)
    a, b = np.ones((2, 16)), np.full((2, 16), 4)
    for sample in ((a, b), [a, b], {"x1": b, "x0": a}):
        assert list(gpurt.calibrate(path, [sample]).ranges.values()) == [(-3, -3)]


def test_only_branches_that_ran_get_a_range(tmp_path):
    def build(g):
        x = g.input("n", 16)
        then, other = (g.subgraph(lambda: g.MatMul(x, g.weight(16, 4))) for _ in range(2))
        return g.If(g.input(dtype=bool), then_branch=then, else_branch=other)

    path, _ = saved(build, tmp_path)
    x = np.random.default_rng(0).normal(size=(50, 16)).astype(np.float32)
    table = gpurt.calibrate(path, [(x, True)], "minmax")
    assert list(table.ranges.values()) == [(x.min(), x.max())]
    exact, model = gpurt.load(path, "cpu"), gpurt.load(path, "cpu", "int8", calibration=table)
    assert 1e-3 < np.abs(model(x, True) - exact(x, True)).max() < 0.1
    np.testing.assert_array_equal(model(x, False), exact(x, False))


def test_memory_does_not_grow_with_the_samples(path):
    def peak(count):
        tracemalloc.start()
        try:
            gpurt.calibrate(path, (np.full((4096, 16), index, np.float32) for index in range(count)), "entropy")
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(3) * 1.5 > peak(60)


def test_progress_shows_only_on_a_terminal(path, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    for is_terminal in (True, False):
        monkeypatch.setattr("sys.stderr", stream := io.StringIO())
        stream.isatty = lambda answer=is_terminal: answer
        gpurt.calibrate(path, [np.ones((1, 16))] * 3)
        assert "3/3" in stream.getvalue() if is_terminal else stream.getvalue() == ""


@pytest.mark.parametrize(
    ("samples", "options", "message"),
    [
        ([], {}, "no values in 0 samples"),
        ([np.ones((0, 16))], {}, "no values in 1 samples"),
        ({"x0": np.ones((1, 16))}, {}, "Put one sample in a list"),
        ([np.ones((1, 16)), np.ones((1, 15))], {}, "sample 2: Expected size 16"),
        ([{"x": np.ones((1, 16))}], {}, "sample 1: No input is named 'x'"),
        ([np.full((1, 16), np.nan)], {}, "sample 1: .* NaN or infinity"),
        ([], {"method": "kl"}, "'minmax' or 'percentile' or 'entropy'"),
        ([], {"percentile": 0.9999}, "from 50 to 100"),
    ],
)
def test_mistakes(path, samples, options, message):
    with pytest.raises(gpurt.Error, match=message):
        gpurt.calibrate(path, samples, **options)


def test_a_model_with_nothing_to_quantise(tmp_path):
    with pytest.raises(gpurt.Error, match="No layer of this model can be quantised"):
        gpurt.calibrate(saved(lambda g: g.Relu(g.input(4)), tmp_path)[0], [np.ones(4)])
