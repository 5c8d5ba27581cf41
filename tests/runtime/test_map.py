"""`model.map`, and the pinned staging under it."""

import gc
import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpurt
from gpurt.runtime import staging
from gpurt.runtime.executors import MOST_CONTEXTS
from tests.comparison import assert_matches

TABLE = np.arange(12, dtype=np.float32).reshape(4, 3)


@pytest.fixture
def lookup(subject):
    """Its kernel reports an index out of range, which the host learns of only when it waits."""
    return subject(lambda g: g.Gather(TABLE, g.input("n", dtype=np.int64)))


def test_results_keep_their_order_at_every_size(layers, device):
    inputs = [layers.inputs(seed, n=2, w=width)[0] for seed, width in enumerate([3, 3, 0, 1100, 3, 3, 3, 7])]
    inputs[1] = np.asfortranarray(inputs[1])
    for found, x in zip(list(layers.load(device).map(inputs)), inputs, strict=True):
        assert_matches(found, layers.expected(x))


def test_items_are_tuples_or_dicts_and_results_are_the_callers_own(subject, device):
    def build(g):
        a, b = g.input("n"), g.input("n")
        return g.Sub(a, b), g.Identity(a), g.Shape(a), g.NonZero(g.Relu(b))

    model = subject(build).load(device)
    a, b = np.float32([1, 2]), np.float32([0, 5])
    found = list(model.map([(a, b), {"x1": a, "x0": b}, ([3, 3], a), (b, b)]))
    assert [each.tolist() for each in found[0]] == [[1, -3], [1, 2], [2], [[1]]]
    assert list(found[1]) == [spec.name for spec in model.outputs]
    assert [each.tolist() for each in found[1].values()] == [[-1, 3], [0, 5], [2], [[0, 1]]]
    assert found[2][0].tolist() == [2, 1]


@pytest.mark.parametrize("most_bytes", [staging.MOST_BYTES, 256, 0])
def test_a_source_may_reuse_its_buffer(lookup, device, most_bytes, monkeypatch):
    monkeypatch.setattr(staging, "MOST_BYTES", most_bytes)  # 256 bytes hold the input, and not the output.

    def source(buffer):
        for index in range(4):
            buffer[:] = index
            yield buffer

    found = list(lookup.load(device).map(source(np.empty(30, np.int64))))
    np.testing.assert_array_equal(found, np.repeat(TABLE[:, None], 30, axis=1))


def test_it_is_lazy_and_looks_at_most_one_item_ahead(lookup, device):
    taken = []
    results = lookup.load(device).map(taken.append(index) or np.array([index % 4]) for index in itertools.count())
    assert not taken
    for count in range(1, 6):
        next(results)
        assert len(taken) == count + (device != "cpu")


def test_the_next_item_is_queued_before_the_host_waits(lookup, cuda, emulator):
    model, waits = lookup.load(cuda), []

    def source():
        for index in range(4):
            waits.append(emulator.synchronizations)
            yield np.array([index])

    list(model.map(source()))
    allocations = emulator.allocations
    waits.clear()
    list(model.map(source()))
    assert [each - waits[0] for each in waits] == [0, 0, 1, 2]
    assert emulator.allocations == allocations


@pytest.mark.parametrize("fault", ["index", "rank", "source"])
def test_an_error_comes_at_its_own_item(lookup, device, fault):
    def source():
        yield from (np.array([0]), np.array([1]))
        if fault == "source":
            raise gpurt.Error("the source failed")
        yield np.array([9] if fault == "index" else [[0]])
        yield np.array([[[0]]])  # Its error is known sooner, but comes later.

    model = lookup.load(device)
    results = model.map(source())
    np.testing.assert_array_equal([next(results)[0], next(results)[0]], TABLE[:2])
    with pytest.raises(gpurt.Error, match={"index": "Gather", "rank": "found rank 2", "source": "source"}[fault]):
        next(results)
    assert not list(results)
    np.testing.assert_array_equal(list(model.map(np.array([[2], [3]]))), TABLE[2:, None])


def test_abandoned_iterators_hold_up_nothing_and_leak_nothing(lookup, cuda, emulator):
    before = (emulator.settled_bytes(), emulator.pinned_bytes)
    gc.disable()
    try:
        model = lookup.load(cuda)
        opened = [model.map(np.array([[1], [9], [0]])) for _ in range(2 * MOST_CONTEXTS)]
        np.testing.assert_array_equal(list(map(next, opened)), [TABLE[1:2]] * len(opened))
        np.testing.assert_array_equal(model([3]), TABLE[3:])
        del opened
        np.testing.assert_array_equal(list(model.map([[2]] * 3)), [TABLE[2:3]] * 3)  # No bad index is remembered.
        assert len(model._executor._idle) <= MOST_CONTEXTS
        model.release_memory()
        assert emulator.pinned_bytes == before[1]
        del model
        assert emulator.live_bytes == before[0]
    finally:
        gc.enable()


def test_arrays_on_the_gpu_stay_there(lookup, cuda, cupy):
    found = list(lookup.load(cuda).map([np.array([0]), cupy.asarray(np.array([1])), np.array([2])]))
    assert [isinstance(each, np.ndarray) for each in found] == [True, False, True]
    np.testing.assert_array_equal([gpurt.to_numpy(each)[0] for each in found], TABLE[:3])


def test_a_call_beside_another_is_staged(layers, cuda, emulator):
    model, inputs = layers.load(cuda), [layers.inputs(seed, n=1, w=seed + 1)[0] for seed in range(8)]
    before = (emulator.settled_bytes(), emulator.pinned_bytes)[1]
    model._executor._permits.get()  # As a call that is running would.
    with ThreadPoolExecutor(3) as pool:
        for found, x in zip(pool.map(model, inputs), inputs, strict=True):
            assert_matches(found, layers.expected(x))
    assert emulator.pinned_bytes > before


@pytest.mark.parametrize("inputs", [3, None, "x0", {"x0": [1]}])
def test_what_is_no_iterable_of_items_is_refused_at_once(lookup, inputs):
    with pytest.raises(gpurt.Error, match="an item for each call"):
        lookup.load("cpu").map(inputs)
