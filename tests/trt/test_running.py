"""Requests through engines. A test that takes `tensorrt` also runs on the real library, where a GPU allows."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import gpurt
from gpurt.trt import runtime
from tests.comparison import assert_matches, reference_session
from tests.runtime.test_beside_other_libraries import disturb_captures
from tests.trt.subject import explain, one_convolution, two_engines

SMALL_IMAGES = {"n": (1, 1, 1), "h": (3, 3, 10), "w": (3, 3, 10)}
ROWS = {"n": (2, 4, 8)}


@pytest.fixture
def engine_runs(monkeypatch):
    """The profile of each engine call outside a graph."""
    runs, enqueue = [], runtime.Call.enqueue
    monkeypatch.setattr(
        runtime.Call, "enqueue", lambda call, on: (runs.append(call.context.profile), enqueue(call, on))
    )
    return runs


def test_one_engine_takes_every_size_in_its_range_and_kernels_the_rest(tensorrt, subject, engine_runs, warnings):
    model = subject(one_convolution)
    executor = model.load(model.profile(**SMALL_IMAGES))
    assert [engine.ops for engine in executor.report.engines] == [{"Conv": 1, "Relu": 1}]
    engine_runs.clear()
    for side in range(3, 11):
        model.check(executor, n=1, h=side, w=13 - side)
    assert (len(engine_runs), warnings()) == (8, [])
    model.check(executor, n=1, h=11, w=11)
    model.check(executor, n=2, h=5, w=5)
    assert len(engine_runs) == 8
    (warning,) = warnings()
    assert "Axis 2 of the input 'x0' has size 11, outside the range 3 to 10" in warning


@pytest.mark.parametrize("size", [1, 9])
def test_strict_shapes_name_the_input_the_axis_and_the_range(full, subject, size):
    model = subject(two_engines)
    executor = model.load(model.profile(**ROWS), strict_shapes=True)
    with pytest.raises(gpurt.Error, match=f"Axis 0 of the input 'x0' has size {size}, outside the range 2 to 8"):
        model.check(executor, n=size)
    model.check(executor, n=8)


def test_through_gpurt_load(tensorrt, subject, tmp_path):
    model = subject(two_engines)
    shapes = [model.profile(**ROWS), model.profile(n=(20, 20, 30))]
    loaded = gpurt.load(model.path, backend="tensorrt", shapes=shapes, strict_shapes=True, cache_dir=tmp_path)
    assert "1 x TensorRT engine 1" in loaded.explain() and len(list(tmp_path.glob("*.engine"))) == 1
    feeds = model.builder.feeds({"n": 25})
    assert_matches(loaded(**feeds), reference_session(model.path).run(None, feeds)[0])
    with pytest.raises(gpurt.Error, match="size 9, outside the range 2 to 8 of the nearest"):
        loaded(**model.builder.feeds({"n": 9}))


def test_an_open_size_with_no_profile_stays_native(full, subject, warnings):
    model = subject(two_engines)
    executor = model.load()
    model.check(executor, n=3)
    assert not full.calls
    (warning,) = warnings()
    assert all("axis 0 of the input 'x0' is open" in text for text in (warning, explain(executor)))


def test_fixed_sizes_need_no_profile(tensorrt, subject, engine_runs):
    model = subject(lambda g: g.Tanh(g.MatMul(g.input(3, 8), g.weight(8, 8))))
    executor = model.load()
    engine_runs.clear()
    model.check(executor)
    assert engine_runs == [0]


def test_the_profile_that_fits_best_is_used(tensorrt, subject, engine_runs):
    model = subject(two_engines)
    executor = model.load(model.profile(n=(1, 2, 20)), model.profile(n=(10, 16, 30)), model.profile(n=(50, 50, 50)))
    engine_runs.clear()
    for rows in (3, 15, 25, 40, 50, 1):
        model.check(executor, n=rows)
    assert engine_runs == [0, 1, 1, 2, 0]


def test_inner_ranges_follow_from_the_inputs(tensorrt, subject):
    def build(g):
        hidden = g.Softsign(g.Conv(g.input(1, 1, "h", "w"), g.weight(2, 1, 3, 3), strides=[2, 2]))
        return g.Conv(hidden, g.weight(2, 2, 2, 2), strides=[2, 2])

    model = subject(build)
    executor = model.load(model.profile(h=(5, 9, 21), w=(8, 8, 12)), excluded_ops={"Softsign"})
    assert len(executor.report.engines) == 2
    for height, width in ((5, 8), (21, 12), (14, 9)):
        model.check(executor, h=height, w=width)
    if tensorrt:
        assert tensorrt.blueprints[1].profiles == [{"x0": [(1, 2, 2, 3), (1, 2, 4, 3), (1, 2, 10, 5)]}]


def test_a_shape_that_an_engine_cannot_work_out_is_passed_by_value(tensorrt, subject):
    def build(g):
        x = g.input("n", "w", 4)
        flat = g.Softsign(g.Reshape(x, [-1, 4]))
        return g.Tanh(g.Reshape(g.Relu(flat), g.Shape(x)))

    model = subject(build)
    executor = model.load(model.profile(n=(1, 2, 3), w=(2, 5, 7)), excluded_ops={"Softsign"})
    assert len(executor.report.engines) == 2
    for n, w in ((2, 3), (3, 2), (2, 3), (2, 3), (3, 7)):
        model.check(executor, n=n, w=w)
    if tensorrt:
        assert tensorrt.blueprints[1].profiles[0]["x1"] == [(1, 2, 4), (2, 5, 4), (3, 7, 4)]


def test_a_size_that_shrinks_as_the_input_grows(tensorrt, subject):
    def build(g):
        rest = g.Slice(g.normal(12, 8), g.Shape(x := g.input("n", 8), end=1), [12], [0])
        return g.Tanh(g.Concat(g.Softsign(rest), x, axis=0))

    model = subject(build)
    executor = model.load(model.profile(n=(2, 2, 12)), excluded_ops={"Softsign"})
    assert "TensorRT could not" not in explain(executor)
    for rows in (2, 7, 11, 12):  # At 12 the slice is empty, so kernels answer.
        model.check(executor, n=rows)
    if tensorrt:
        assert [(1, 8), (10, 8), (10, 8)] in tensorrt.blueprints[-1].profiles[0].values()


def test_sizes_that_no_engine_can_take_inside_a_profile(tensorrt, subject, engine_runs, warnings):
    model = subject(one_convolution)
    executor = model.load(model.profile(n=(0, 0, 2), h=(0, 1, 6), w=(1, 4, 6)))
    engine_runs.clear()
    assert executor.run([np.zeros((0, 1, 4, 4), np.float32)])[0].shape == (0, 2, 2, 2)
    with pytest.raises(gpurt.Error, match="cannot run at this size"):
        executor.run([np.zeros((1, 1, 2, 4), np.float32)])
    model.check(executor, n=2, h=3, w=3)
    assert (engine_runs, warnings()) == ([0], [])


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_attention_with_a_row_that_is_wholly_masked(tensorrt, subject, precision):
    def masks(random, shape, sizes):
        mask = np.where(random.random(shape) < 0.3, -np.inf, 0)
        mask[..., 0], mask[0, 0, 0] = 0, -np.inf
        return mask

    def build(g):
        x = g.input(2, 2, "l", 8)
        return g.Attention(g.input(2, 2, 3, 8), g.Neg(x), x, g.input(2, 1, 3, "l", fill=masks))

    model = subject(build)
    executor = model.load(model.profile(l=(1, 4, 9)), precision=precision)
    (engine,) = executor.report.engines
    assert (engine.ops["Attention"], engine.precision) == (1, precision)
    model.check(executor, precision, l=6)


def test_an_engine_never_gets_a_misaligned_slice(full, subject):
    model = subject(lambda g: g.Tanh(g.Slice(g.input("n", 8), [1], [99], [0])))
    executor = model.load(model.profile(**ROWS), excluded_ops={"Slice"})
    model.check(executor, n=5)
    assert "1 x copy" in explain(executor) and "failed" not in explain(executor)


def test_kernels_between_engines_add_no_copy(full, subject):
    def build(g):
        hidden = g.Softsign(g.Conv(g.input(1, 1, "h", "w"), g.weight(2, 1, 3, 3), strides=[2, 2]))
        return g.Conv(hidden, g.weight(2, 2, 2, 2), strides=[2, 2])

    model = subject(build)
    executor = model.load(model.profile(h=(5, 9, 21), w=(8, 8, 12)), excluded_ops={"Softsign"}, strict_shapes=True)
    assert explain(executor).partition("replayed as one graph:")[2].split("1 x ")[1:] == [
        "TensorRT engine 1\n        ",
        "Softsign\n        ",
        "TensorRT engine 2",
    ]


def test_indices_from_the_caller_are_still_checked(full, subject):
    def build(g):
        ids = g.input("n", dtype=np.int64, fill=lambda random, shape, sizes: random.integers(0, 5, shape))
        return g.Tanh(g.Gather(g.normal(5, 8), ids))

    model = subject(build)
    executor = model.load(model.profile(**ROWS))
    model.check(executor, n=3)
    with pytest.raises(gpurt.Error, match="Gather"):
        executor.run([np.array([0, 5])])


def test_engines_around_control_flow_and_sizes_that_depend_on_data(tensorrt, subject):
    def build(g):
        hidden = g.Tanh(g.input("n", 8))
        branches = {"then_branch": g.subgraph(lambda: g.Neg(hidden)), "else_branch": g.subgraph(lambda: g.Abs(hidden))}
        chosen = g.If(g.Greater(g.ReduceSum(hidden, keepdims=0), 0.0), **branches)
        return g.Neg(g.Cast(g.NonZero(g.Relu(hidden)), to=1)), g.Neg(chosen), hidden

    model = subject(build)
    executor = model.load(model.profile(**ROWS))
    assert len(executor.report.engines) == 1 and "found only as it runs" in explain(executor)
    for seed in range(4):
        model.check(executor, seed=seed, n=3)


def test_sizes_that_come_back_replay_as_graphs(tensorrt, subject, engine_runs):
    model = subject(two_engines)
    executor = model.load(model.profile(**ROWS), excluded_ops={"Softsign"})
    for seed, rows in enumerate((3, 5, 3, 5, 8, 3)):
        model.check(executor, seed=seed, n=rows)
    engine_runs.clear()
    for seed, rows in enumerate((5, 3, 5)):
        model.check(executor, seed=seed + 9, n=rows)
    assert len(engine_runs) == (6 if "RTX" in executor.report.library else 0)


def test_captured_sizes_are_bounded(full, subject, monkeypatch):
    monkeypatch.setattr(runtime, "MOST_CAPTURED", 2)
    model = subject(two_engines)
    executor = model.load(model.profile(**ROWS))
    for rows in (*range(2, 9),) * 3:
        model.check(executor, n=rows)
    assert (full.calls["create_execution_context"], full.calls["capture"]) == (3, 2)


def test_an_engine_that_cannot_be_captured_runs_without(full, subject, warnings):
    full.failing.add("capture")
    model = subject(two_engines)
    executor = model.load(model.profile(**ROWS), excluded_ops={"Softsign"})
    full.profiles_run.clear()
    for seed in range(4):
        model.check(executor, seed=seed, n=3)
    assert (full.calls["capture"], len(full.profiles_run), warnings()) == (1, 8, [])


def test_a_capture_that_another_thread_invalidates_is_tried_again(full, subject, monkeypatch):
    model = subject(two_engines)
    executor = model.load(model.profile(**ROWS))
    tries = disturb_captures(monkeypatch, is_early=False, count=1)
    for seed in range(5):
        model.check(executor, seed=seed, n=3)
    assert (len(tries), full.calls["create_execution_context"]) == (2, 2)


def test_no_request_builds_or_compiles(rtx, subject, emulator):
    model = subject(two_engines)
    executor = model.load(model.profile(**ROWS), excluded_ops={"Softsign"})

    def counts():
        slow = ("build_serialized_network", "deserialize_cuda_engine", "create_execution_context")
        return [rtx.calls[name] for name in slow], emulator.compiles

    before = counts()
    for rows in (*range(1, 11),) * 2:
        model.check(executor, n=rows)
    assert executor.shrink() > 0
    model.check(executor, n=4)
    assert counts() == before


def test_device_arrays_on_the_default_stream(tensorrt, subject, cupy):
    model = subject(two_engines)
    executor = model.load(model.profile(**ROWS), excluded_ops={"Softsign"})
    inputs = [model.builder.feeds({"n": 4}, seed)["x0"] for seed in range(4)]
    results = [executor.run([cupy.asarray(each)], on_device=True)[0] for each in inputs]
    for each, result in zip(inputs, results, strict=True):
        assert_matches(result.get(), reference_session(model.path).run(None, {"x0": each})[0])
    assert not tensorrt or tensorrt.streams.isdisjoint({0, 1, 2})


def test_each_thread_gets_its_own_answer(tensorrt, subject, warnings):
    model = subject(two_engines)
    executor = model.load(model.profile(**ROWS), excluded_ops={"Softsign"})
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda seed: model.check(executor, seed=seed, n=2 + seed % 3), range(48)))
    assert warnings() == []


@pytest.mark.parametrize(("precision", "element_type"), [("fp32", 1), ("fp16", 10)])
def test_precision_is_in_the_graph_that_tensorrt_builds_and_is_reported(full, subject, precision, element_type):
    """TensorRT 11 has no flag for it."""
    model = subject(two_engines)
    loaded = gpurt.load(model.path, backend="tensorrt", precision=precision, shapes=model.profile(**ROWS))
    weights = [
        each
        for blueprint in full.blueprints
        for each in onnx.load_from_string(blueprint.model).graph.initializer
        if each.dims == [8, 8]
    ]
    assert [each.data_type for each in weights] == [element_type] * 2
    assert f"ops in {precision}," in loaded.explain()
