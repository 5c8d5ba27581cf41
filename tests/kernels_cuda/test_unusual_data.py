"""What the case table cannot hold: data that must raise, and data for which ONNX Runtime is no reference."""

import ml_dtypes
import numpy as np
import pytest

import gpurt
from gpurt.plan import report
from tests.cases.builder import Builder
from tests.comparison import assert_matches, reference_session
from tests.kernels_cuda.recurrent.recurrent_cases import FEATURES, weights
from tests.passes.masks_cases import padding_mask_picked_by_ranges


@pytest.fixture
def load(cuda, tmp_path, monkeypatch):
    monkeypatch.setenv("GPURT_SEPARATE_BUFFERS", "1")

    def load(build):
        g = Builder()
        (tmp_path / "model.onnx").write_bytes(g.model(build(g)).SerializeToString())
        model = gpurt.load(tmp_path / "model.onnx", device=cuda)
        assert not report.fallbacks(model._plan)
        return model

    return load


@pytest.mark.parametrize("index", [5, -6, 2**40, -(2**63)])
@pytest.mark.parametrize("op_type", ["Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND"])
def test_an_index_out_of_range_raises_and_the_next_call_works(load, op_type, index):
    scatters = op_type.startswith("Scatter")
    shape = (1, 1) if op_type.endswith("ND") else (1,)
    model = load(lambda g: getattr(g, op_type)(g.input(5), g.input(*shape, dtype=np.int64), *[[9.0]] * scatters))
    data = np.arange(5, dtype=np.float32)
    with pytest.raises(gpurt.Error, match="out of range for axis 0"):
        model(data, np.full(shape, index))
    assert model(data, np.full(shape, -2)).tolist() == ([0, 1, 2, 9, 4] if scatters else [3])


@pytest.mark.parametrize("shape", [(1, 5), (2, 4), (10, 1)])
def test_a_mask_smaller_than_the_ranges_that_pick_from_it_raises(load, shape):
    model = load(padding_mask_picked_by_ranges)
    with pytest.raises(gpurt.Error, match=r"cannot run at this size: .* node 'GatherND"):
        model(np.zeros((2, 5), np.float32), np.ones(shape, bool))


@pytest.mark.parametrize("length", [-1, 4])
def test_a_sequence_length_out_of_range_raises(load, length):
    model = load(
        lambda g: g.GRU(g.input("t", "n", FEATURES), *weights(g, 3, 20), g.input("n", dtype=np.int32), hidden_size=20)
    )
    with pytest.raises(gpurt.Error, match="sequence length"):
        model(np.zeros((3, 2, FEATURES), np.float32), np.array([2, length], np.int32))


def test_a_batch_first_lstm_is_the_usual_one_transposed(load, tmp_path):
    def build(g, layout):
        x, state = g.input(3, 3, FEATURES), g.input(*((3, 2, 13) if layout else (2, 3, 13)))
        options = {"hidden_size": 13, "direction": "bidirectional", "layout": layout}
        return g.LSTM(x, *weights(g, 4, 13, 2), None, state, state, outputs=3, **options)

    g = Builder()
    (tmp_path / "usual.onnx").write_bytes(g.model(build(g, 0)).SerializeToString())
    feeds = g.feeds({})
    history, *states = reference_session(tmp_path / "usual.onnx").run(None, feeds)
    found = load(lambda g: build(g, 1))(*(each.swapaxes(0, 1) for each in feeds.values()))
    expected = [history.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in states)]
    for actual, wanted in zip(found, expected, strict=True):
        assert_matches(actual, wanted)


def test_a_row_of_halves_whose_mask_overflowed_stays_finite(load):
    model = load(lambda g: g.Softmax(g.input(2, 4, dtype=np.float16)))
    scores = np.array([[-np.inf] * 4, [-np.inf, 3, 3, -np.inf]], np.float16)
    assert model(scores).tolist() == [[0.25] * 4, [0, 0.5, 0.5, 0]]


def test_nan_is_passed_on(load):
    def build(g):
        x = g.input(1, 1, 2, 40)
        pooled = g.MaxPool(x, kernel_shape=[1, 40])
        return pooled, g.ReduceMax(x, [3]), g.ReduceMin(x, [3]), g.Softmax(x), g.ArgMax(x, axis=3)

    x = np.ones((1, 1, 2, 40), np.float32)
    x[..., 0, 17] = np.nan
    *results, position = load(build)(x)
    for result in results:
        assert np.isnan(result[..., 0, :]).all() and np.isfinite(result[..., 1, :]).all()
    assert position.ravel().tolist() == [17, 0]


def test_top_k_orders_infinities_and_zeros_and_puts_nan_last(load):
    model = load(lambda g: g.TopK(g.input(7), [7], outputs=2)[1])
    assert model(np.array([np.nan, -np.inf, -0.0, 1e-40, 0, np.inf, -1], np.float32)).tolist() == [5, 3, 2, 4, 6, 1, 0]


@pytest.mark.parametrize("outside", ["zeros", "border", "reflection"])
def test_wild_grid_coordinates_read_only_the_image(load, outside):
    model = load(lambda g: g.GridSample(g.input(1, 1, 3, 3), g.input(1, 1, 5, 2), padding_mode=outside))
    grid = np.repeat(np.array([np.nan, np.inf, -np.inf, 1e30, -1e30], np.float32), 2).reshape(1, 1, 5, 2)
    found = model(np.full((1, 1, 3, 3), 7, np.float32), grid)
    assert found.ravel().tolist() == [0 if outside == "zeros" else 7] * 5


def test_a_sum_shared_among_blocks_repeats_exactly(load):
    model = load(lambda g: g.ReduceSum(g.input("n")))
    x = np.random.default_rng(0).standard_normal(30_000).astype(np.float32)
    (total,) = {model(x).item() for _ in range(4)}
    assert total == pytest.approx(x.sum(dtype=np.float64), abs=1e-3)


def test_bfloat16_rows(load):
    model = load(lambda g: g.LogSoftmax(g.input(3, 24, dtype=ml_dtypes.bfloat16)))
    x = np.random.default_rng(0).standard_normal((3, 24)).astype(ml_dtypes.bfloat16)
    exact = x.astype(np.float64)
    expected = exact - np.log(np.exp(exact).sum(1, keepdims=True))
    np.testing.assert_allclose(model(x).astype(np.float64), expected, rtol=2**-8)


def test_bad_regions_raise_and_a_vast_one_ends(load):
    model = load(lambda g: g.RoiAlign(g.input(1, 1, 3, 3), g.input(1, 4), g.input(1, dtype=np.int64)))
    x = np.ones((1, 1, 3, 3), np.float32)
    for corner, owner in [(2, 1), (2, -1), (np.nan, 0), (np.inf, 0)]:
        with pytest.raises(gpurt.Error, match="RoiAlign"):
            model(x, np.array([[0, 0, corner, 2]], np.float32), np.array([owner]))
    vast = np.array([[-1e9, -1e9, 1e9, 1e9]], np.float32)
    assert model(x, vast, np.array([0])).item() == pytest.approx(0, abs=1e-9)
