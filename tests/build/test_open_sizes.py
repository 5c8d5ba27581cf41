"""Sizes that a file declares loosely, or that ONNX reads as codes."""

import pickle

import numpy as np
import pytest

import gpurt
from gpurt.graph.facts import facts


def cross_attention(g):
    queries, keys = g.input("batch", "sequence", 8), g.input("batch", "sequence", 8)
    return g.MatMul(g.Softmax(g.MatMul(queries, g.Transpose(keys, perm=[0, 2, 1]))), keys)


def mask_over_a_cache(g):
    new, cache, mask = g.input("batch", "sequence", 8), g.input("batch", "past", 8), g.input("batch", "sequence", 8)
    return g.Mul(g.Concat(cache, new, axis=1), mask)


def lengths_compared(g):
    first, second = (g.Shape(g.input("batch", "sequence", 8), start=1) for _ in range(2))
    return g.Sub(first, second)


@pytest.mark.parametrize(
    ("build", "lengths"), [(cross_attention, (3, 7)), (mask_over_a_cache, (1, 4, 5)), (lengths_compared, (2, 5))]
)
def test_sizes_of_one_name_may_differ(subject, device, build, lengths):
    model = subject(build)
    inputs = [np.random.default_rng(length).standard_normal((2, length, 8), np.float32) for length in lengths]
    loaded = model.load(device)
    for each in (loaded, pickle.loads(pickle.dumps(loaded)), model.load("cpu", backend="onnxruntime")):
        np.testing.assert_allclose(each(*inputs), model.expected(*inputs), atol=1e-5)
    assert loaded.inputs[0].shape == ("batch", "sequence", 8)


def test_sizes_of_one_name_that_meet_are_one_size(subject):
    model = subject(cross_attention).load("cpu")
    queries, keys = (facts(value).shape for value in model._lowered.graph.inputs)
    assert queries[0] == keys[0] and queries[1] != keys[1]
    with pytest.raises(gpurt.Error, match="found 2 and 3"):
        model(np.ones((2, 1, 8)), np.ones((3, 1, 8)))


def test_a_computed_zero_in_reshapes_target_copies_the_inputs_size(subject, device):
    def build(g):
        x = g.Relu(g.input("n", 6))
        return g.Neg(g.Reshape(x, g.Concat(g.Shape(g.input("m")), [-1], axis=0)))

    model = subject(build)
    loaded = model.load(device)
    for sizes in ({"n": 2, "m": 4}, {"n": 2, "m": 0}, {"n": 3, "m": 2}):
        inputs = model.inputs(**sizes)
        np.testing.assert_array_equal(loaded(*inputs), model.expected(*inputs), strict=True)


def test_such_a_size_gives_device_arrays_for_device_arrays(subject, cuda, cupy):
    model = subject(lambda g: g.Neg(g.Reshape(g.input("n", 6), g.Concat(g.Shape(g.input("m")), [6], axis=0))))
    inputs = model.inputs(n=2, m=0)
    found = model.load(cuda)(*map(cupy.asarray, inputs))
    np.testing.assert_array_equal(found.get(), model.expected(*inputs), strict=True)
