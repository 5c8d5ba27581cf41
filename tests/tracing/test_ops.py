"""gpurt.ops against PyTorch's recorded results."""

import numpy as np
import pytest

import gpurt
from gpurt import ops
from gpurt.plan import report
from tests.comparison import assert_matches
from tests.tracing.calls import CALLS, RECORDED, flattened, inputs

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4) % 7


def bound(name):
    op, _, arguments, named, _ = CALLS[name]
    return lambda *arrays: getattr(ops, op)(*arrays, *arguments, **named)


def assert_as_recorded(result, name, xp):
    with np.load(RECORDED) as recorded:
        assert len(flattened(result)) == sum(key.startswith(f"{name}:") for key in recorded)
        for index, each in enumerate(flattened(result)):
            assert isinstance(each, xp.ndarray)
            assert_matches(gpurt.to_numpy(each), recorded[f"{name}:{index}"])


@pytest.mark.parametrize("name", CALLS)
def test_agrees_with_pytorch(name, xp):
    assert_as_recorded(bound(name)(*map(xp.asarray, inputs(name))), name, xp)


@pytest.mark.parametrize("name", [name for name in CALLS if name != "nms"])
def test_runs_in_kernels(name, cupy):
    model = gpurt.compile(bound(name)).trace(*map(cupy.asarray, inputs(name)))
    assert not report.fallbacks(model._plan), model.explain()


@pytest.mark.parametrize("name", ["conv2d", "linear", "gru"])
def test_weights_may_be_constants_of_a_trace(name):
    x, *weights = inputs(name)
    assert_as_recorded(gpurt.compile(lambda x: bound(name)(x, *weights))(x), name, np)


def in_numpys_types(option):
    if isinstance(option, tuple):
        return tuple(map(in_numpys_types, option))
    return np.array(option)[()] if isinstance(option, int | float) else option


@pytest.mark.parametrize("name", [name for name, call in CALLS.items() if call[2] or call[3]])
def test_options_may_be_numpys_numbers(name):
    op, _, arguments, named, _ = CALLS[name]
    named = {key: in_numpys_types(each) for key, each in named.items()}

    def function(*arrays):
        return getattr(ops, op)(*arrays, *in_numpys_types(arguments), **named)

    for each in (function, gpurt.compile(function)):
        assert_as_recorded(each(*inputs(name)), name, np)


def test_weights_are_read_at_every_call(xp):
    x, weight = xp.asarray(np.ones((1, 4, 7, 9), np.float32)), xp.zeros((3, 4, 1, 1), np.float32)
    for value in (1, 2, 3):
        weight.fill(value)
        assert (gpurt.to_numpy(ops.conv2d(x, weight)) == 4 * value).all()


def test_new_sizes_compile_nothing(cupy, emulator):
    def both(batch, side):
        x = cupy.zeros((batch, 4, side, side + 1), np.float32)
        return ops.interpolate(ops.conv2d(x, cupy.zeros((3, 4, 1, 1), np.float32)), (side + 2, 3 * side)).shape

    both(2, 7)
    before = emulator.compiles
    assert [both(1, 3), both(3, 1)] == [(1, 3, 5, 9), (3, 3, 3, 3)]
    assert emulator.compiles == before


@pytest.mark.parametrize("name", ["sum", "mean", "max", "min", "argmax", "argmin"])
def test_reductions_agree_with_numpy(name):
    for options in ({}, {"axis": -2, "keepdims": True}):
        assert_matches(getattr(ops, name)(X, **options), np.asarray(getattr(np, name)(X, **options)))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: ops.relu([1.0]), "takes arrays"),
        (lambda: ops.relu(X, inplace=True), "relu takes x"),
        (lambda: ops.sigmoid(X.astype(int)), "floating-point type"),
        (lambda: ops.softmax(X, 3), "axis 3 is out of range"),
        (lambda: ops.conv2d(X, X), "expected rank 4"),
        (lambda: ops.conv2d(X[None], np.ones((1, 3, 1, 1), np.float32)), "3 input channels"),
        (lambda: ops.linear(X, X[0].T), "Reshape"),
        (lambda: ops.layer_norm(X, 3), r"shape ends in \[3\]"),
        (lambda: ops.embedding(np.array([3]), X[0]), "Gather"),
        (lambda: ops.interpolate(X[None]), "either size or scale_factor"),
        (lambda: ops.topk(X, 5), "TopK"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(gpurt.Error, match=message):
        mistake()


def test_moving_arrays(cuda, cupy):
    on_gpu = gpurt.asarray(X.astype(">f4").T, device=cuda)
    assert isinstance(on_gpu, cupy.ndarray)
    assert gpurt.asarray(on_gpu, device=cuda) is on_gpu
    assert gpurt.to_numpy(X) is X
    for back in (gpurt.to_numpy(on_gpu.T), gpurt.asarray(on_gpu.T, device="cpu")):
        np.testing.assert_array_equal(back, X)
    with pytest.raises(gpurt.Error, match="only numbers"):
        gpurt.asarray(["text"], device=cuda)
