"""What is traced, when it is traced again, and what is refused."""

import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest

import gpurt
from examples import compiled_pipeline
from examples.text_lines import MODEL_PATH, render
from gpurt import ops
from gpurt.plan import report
from tests.cases.table import Case
from tests.comparison import assert_matches
from tests.emulator import AMPERE

X = np.arange(12, dtype=np.float32).reshape(3, 4) - 5


def counting(function, **options):
    traces = []
    return gpurt.compile(lambda *arguments: (traces.append(1), function(*arguments))[1], **options), traces


def test_a_new_size_is_no_new_trace(xp):
    def function(x, y):
        return (x + y)[1:, ::-1].sum(0) / x.shape[0] + ops.arange(x.shape[1]).astype(np.float32)

    compiled, traces = counting(function)
    for first, second in [((4, 4), (4, 4)), ((3, 5), (3, 5)), ((2, 7), (1, 7)), ((1, 1), (1, 1)), ((6, 0), (6, 1))]:
        x, y = (np.random.default_rng(0).standard_normal(shape, np.float32) for shape in (first, second))
        assert_matches(gpurt.to_numpy(compiled(xp.asarray(x), xp.asarray(y))), function(x, y))
    assert len(traces) == 1


def test_another_type_rank_or_python_value_is_one():
    compiled, traces = counting(lambda x, factor: x * factor)
    for x, factor in [(X, 1), (X, 1), (X[0], 1), (X.astype(int), 1), (X.astype(int), 1.0), (X, 0.0), (X, -0.0)]:
        result = compiled(x, factor)
        assert_matches(result, x * factor)
        np.testing.assert_array_equal(np.signbit(result), np.signbit(x * factor))
    assert len(traces) == 6


@dataclass(frozen=True)
class Scale:
    factor: float


@pytest.mark.parametrize(
    ("wrap", "unwrap"),
    [
        pytest.param(lambda n: {n: 0}, min, id="key"),
        pytest.param(lambda n: {("by", (n,)): 0}, lambda held: min(held)[1][0], id="nested key"),
        pytest.param(lambda n: {np.array(n)[()]: 0}, min, id="NumPy key"),
        pytest.param(lambda n: frozenset([n]), min, id="set"),
        pytest.param(lambda n: {frozenset([(n,)]): 0}, lambda held: min(min(held))[0], id="set as a key"),
        pytest.param(Scale, lambda held: held.factor, id="dataclass"),
        pytest.param(lambda n: complex(1, n), lambda held: held.imag, id="complex"),
    ],
)
def test_equal_numbers_are_told_apart_wherever_they_are_held(wrap, unwrap):
    compiled, traces = counting(lambda x, held: x * unwrap(held))
    x = np.array([True, False])
    for number in (1, 1.0, True, 0.0, -0.0):
        result, expected = compiled(x, wrap(number)), x * unwrap(wrap(number))
        assert (result.dtype, result.tobytes()) == (expected.dtype, expected.tobytes()), number
    traces.clear()
    compiled(x, wrap(1.0))
    assert not traces


@pytest.mark.parametrize(
    ("function", "arguments", "named"),
    [
        (lambda args, *rest: args[0] - rest[0], ([X], X[0]), {}),
        (lambda *rest, args: args[0] - rest[0], (X,), {"args": [X[0]]}),
        (lambda x, /, **more: x - more["x"], (X,), {"x": X[0]}),
        (lambda held: np.subtract(*held.values()), ({float("nan"): X, float("nan"): X[0]},), {}),
        (lambda output: output - 1, (X,), {}),
    ],
)
def test_arrays_whose_names_collide_stay_apart(function, arguments, named):
    assert_matches(gpurt.compile(function)(*arguments, **named), function(*arguments, **named))


def test_a_chain_is_one_kernel(cupy):
    compiled = gpurt.compile(lambda x, y, bias: np.tanh(np.exp(x) * y + bias) ** 2 - abs(x) / 3)
    model = compiled.trace(cupy.asarray(X), cupy.asarray(X), cupy.asarray(X[0]))
    assert [len(segment.launches) for segment in model._plan.steps] == [1]


def test_nested_arguments_and_results_and_methods():
    class Scaler:
        @gpurt.compile
        def apply(self, pair, *, options):
            return {"sum": pair[0] + pair[1], "rest": [None, (options["by"] * pair[0], 7)]}

    result = Scaler().apply((X, X[0]), options={"by": np.float32(2)})
    assert_matches(result["sum"], X + X[0])
    assert_matches(result["rest"][1][0], 2 * X)
    assert (result["rest"][0], result["rest"][1][1]) == (None, 7)


def test_in_place_operators_act_as_in_numpy():
    def function(x):
        y = alias = x * 2
        y += np.float64(1)
        return alias

    assert_matches(gpurt.compile(function)(X), function(X))


def test_threads_share_one_trace():
    compiled, traces = counting(lambda x: x * 2)
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda count: compiled(np.ones(count)).sum(), range(32)))
    assert (results, len(traces)) == ([2 * count for count in range(32)], 1)


def test_each_gpu_gets_its_own_copy_of_a_constant(cupy, emulator):
    weight = np.arange(16, dtype=np.float32).reshape(4, 4)
    compiled, addresses = gpurt.compile(lambda x: x @ weight), []
    for index in (0, AMPERE):
        with cupy.cuda.Device(index):
            x = cupy.asarray(X)
            addresses.append(set(compiled.trace(x)._executor.loaded.addresses.values()))
            assert_matches(compiled(x).get(), X @ weight)
    assert addresses[0]
    assert addresses[0].isdisjoint(addresses[1])


def _write_through_a_view(x):
    row = (x * 2)[0]
    row += 1


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x if x.sum() > 0 else -x, "cannot branch on it"),
        (lambda x: x * float(x[0, 0]), "cannot branch on it"),
        (lambda x: np.asarray(x), "cannot branch on it"),
        (lambda x: x if x.shape[0] > 2 else -x, "an open size has no value"),
        (lambda x: x + np.arange(int(x.shape[1])), "an open size has no value"),
        (lambda x: [row for row in x], "iteration need"),  # noqa: C416
        (lambda x: np.sort(x), "np.sort cannot be traced"),
        (lambda x: np.add.reduce(x), "np.add.reduce cannot be traced"),
        (lambda x: x.sum(where=x > 0), "np.sum cannot be traced like this"),
        (lambda x: x.tobytes(), "`.tobytes` cannot be traced"),
        (lambda x: x.squeeze(), "Name the axis"),
        (lambda x: x.__setitem__(0, 1), "assigning to elements"),
        (lambda x: x.__iadd__(1), "writing into an argument"),
        (lambda x: x * 1j, "cannot be"),
    ],
)
def test_what_cannot_be_traced_raises_at_the_users_line(function, message):
    with pytest.raises(gpurt.Error, match=rf"^test_compile\.py, line {function.__code__.co_firstlineno}: .*{message}"):
        gpurt.compile(function)(X)


def test_views_and_leaked_arrays_are_refused():
    with pytest.raises(gpurt.Error, match="a view"):
        gpurt.compile(_write_through_a_view)(X)
    kept = []
    gpurt.compile(lambda x: (kept.append(x), x)[1])(X)
    with pytest.raises(gpurt.Error, match="kept from another trace"):
        gpurt.compile(lambda x: x + kept[0])(X)


def test_a_failure_at_run_time_names_the_line(xp):
    compiled, line = gpurt.compile(lambda x: x.reshape(-1, 5)), sys._getframe().f_lineno
    with pytest.raises(gpurt.Error, match=f"line {line}"):
        compiled(xp.asarray(X))


def test_a_called_model_is_held_to_the_sizes_that_it_declares(xp, tmp_path):
    def build(g):
        x = g.input("n", 4)
        loop = g.subgraph(lambda _, again, y: (again, g.Add(y, x)), (np.int64, ()), (bool, ()), (np.float32, ("n", 4)))
        return g.Mul(g.Loop(2, np.array(True), x, body=loop), g.Cast(g.Shape(x, start=1), to=1))

    model = gpurt.load(Case("model", build, ()).save(tmp_path)[0], device="cpu")
    compiled = gpurt.compile(lambda x: model(x + 1) - model(x))
    assert_matches(gpurt.to_numpy(compiled(xp.asarray(X))), np.full_like(X, 12))
    with pytest.raises(gpurt.Error, match="Reshape"):
        compiled(xp.asarray(X.T.copy()))


@pytest.mark.parametrize("on_gpu", [False, True])
def test_the_pipeline_example_reads_lines_in_one_graph(on_gpu, request):
    device = request.getfixturevalue("cuda") if on_gpu else "cpu"
    read = compiled_pipeline.make_reader(gpurt.load(MODEL_PATH, device=device))
    for text in ("Platform 9", "Wheels, 1,200 kg"):
        photo = compiled_pipeline.as_photo(render(text))
        assert compiled_pipeline.as_text(read(photo)) == text
    model = read.trace(photo)
    assert (model.device, len(read._programs)) == (device, 1)
    assert not on_gpu or (len(model._plan.segments), report.fallbacks(model._plan)) == (1, [])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + x.shape[0],
        lambda x: np.maximum(x, 255 - x.size),
        lambda x: np.full_like(x, x.shape[0]),
    ],
)
def test_a_size_that_an_arrays_type_cannot_hold_is_refused_as_in_numpy(function, device):
    compiled, x = gpurt.compile(function, device=device), np.ones(256, np.uint8)
    np.testing.assert_array_equal(compiled(x[1:]), function(x[1:]), strict=True)
    with pytest.raises(OverflowError):
        function(x)
    with pytest.raises(gpurt.Error, match="a size must fit uint8"):
        compiled(x)


def test_masked_items_are_refused_in_arguments_and_in_constants():
    masked = np.ma.masked_array([1.0, 2.0], [False, True])
    with pytest.raises(gpurt.Error, match="'x' has masked items"):
        gpurt.compile(lambda x: x + 1)(masked)
    with pytest.raises(gpurt.Error, match="masked items"):
        gpurt.compile(lambda x: x + masked)(np.ones(2))
