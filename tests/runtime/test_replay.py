"""Calls on CuPy arrays at a size that has a graph, which skip the interpreter."""

import numpy as np
import pytest

import gpurt
from gpurt.runtime.interpreter import Interpreter
from tests.comparison import assert_all_match, reference_session


@pytest.fixture
def interpreted(monkeypatch):
    """An entry for each call that took the long way."""
    calls, run = [], Interpreter.run
    monkeypatch.setattr(Interpreter, "run", lambda *arguments: calls.append(None) or run(*arguments))
    return calls


@pytest.fixture
def crossed(subject):
    """Its segment takes and gives values in other orders than the call does, and one input only lends a size."""

    def build(g):
        a, sized, b = g.input("n", 4), g.input("k"), g.input("m", "n")
        first = g.Softmax(b)
        return g.Expand(g.MatMul(first, a), g.Concat(g.Shape(sized), [1, 1], axis=0)), first

    return subject(build)


def test_each_size_replays_its_own_graph_on_new_values(crossed, cuda, cupy, interpreted):
    model, reference = crossed.load(cuda), reference_session(crossed.path)
    interpreted.clear()
    all_sizes = [{"n": 2, "k": 3, "m": 3}, {"n": 3, "k": 2, "m": 3}, {"n": 2, "k": 2, "m": 3}]
    results = []
    for seed, sizes in enumerate(all_sizes[:1] + all_sizes * 4):
        feeds = {f"x{index}": each for index, each in enumerate(crossed.inputs(seed, **sizes))}
        outputs = model.run({name: cupy.asarray(feeds[name]) for name in reversed(feeds)})
        results.append((outputs, reference.run(None, feeds)))
    for outputs, expected in results:  # No call has overwritten an earlier one's.
        assert_all_match({name: each.get() for name, each in outputs.items()}, expected, "fp32", "")
    assert len(interpreted) <= 2 * len(all_sizes) + 2  # Growing the arena drops the first size's graph.


@pytest.mark.parametrize("spoil", [lambda x: x.astype(np.float64), np.asfortranarray, lambda x: x])
def test_arrays_that_need_converting_are_converted(layers, cuda, cupy, spoil):
    model = layers.load(cuda)
    for seed in range(3):
        model(cupy.asarray(*layers.inputs(seed, n=2, w=3)))
    (x,) = layers.inputs(3, n=2, w=3)
    given = spoil(x)
    on_gpu = cupy.asarray(given) if given.flags.c_contiguous else cupy.asarray(given.T).T
    np.testing.assert_allclose(model(on_gpu).get(), layers.expected(x), atol=1e-5)
    with pytest.raises(gpurt.Error, match="Expected size 8"):
        model(cupy.asarray(x[..., :4].copy()))


def test_a_bad_index_still_raises(subject, cuda, cupy, interpreted):
    lookup = subject(lambda g: g.Softmax(g.Gather(g.weight(5, 4), g.input("n", dtype=np.int64))))
    model, good = lookup.load(cuda), np.array([4, 0])
    for _ in range(2):
        model(cupy.asarray(good))
    interpreted.clear()
    with pytest.raises(gpurt.Error, match="Gather"):
        model(cupy.asarray(np.array([5, 0])))
    np.testing.assert_allclose(model(cupy.asarray(good)).get(), lookup.expected(good), atol=1e-6)
    assert not interpreted
