"""What a caller may count on, whatever it passes and however it calls."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpurt
from tests.comparison import assert_matches
from tests.emulator.producers import DLPackProducer, InterfaceProducer


def _read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def _unaligned(array):
    return np.frombuffer(b"." + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


# Each makes [4, 8, 8] from [8, 8, 8]. `xp` is NumPy or CuPy.
VIEWS = {
    "transposed": lambda x, xp: x[:4].transpose(0, 2, 1),
    "sliced": lambda x, xp: x[1::2],
    "offset": lambda x, xp: x.reshape(-1)[1:257].reshape(4, 8, 8),
    "reversed": lambda x, xp: x[:4, ::-1, ::-1],
    "broadcast": lambda x, xp: xp.broadcast_to(x[0, 0], (4, 8, 8)),
}
HOST_FORMS = VIEWS | {
    "read-only": lambda x, xp: _read_only(x[:4]),
    "byte-swapped": lambda x, xp: x[:4].astype(">f4"),
    "unaligned": lambda x, xp: _unaligned(x[:4]),
    "float64": lambda x, xp: x[:4].astype(np.float64),
    "list": lambda x, xp: x[:4].tolist(),
}


@pytest.mark.parametrize("form", HOST_FORMS)
def test_any_host_array_matches_its_contiguous_copy(form, layers, device):
    x = HOST_FORMS[form](*layers.inputs(n=8, w=8), np)
    result = layers.load(device)(x)
    assert type(result) is np.ndarray
    assert_matches(result, layers.expected(np.array(x, np.float32, order="C")))


@pytest.mark.parametrize("form", [*VIEWS, "float64"])
def test_any_device_array_matches_its_contiguous_copy(form, layers, cuda, cupy):
    (x,) = layers.inputs(n=8, w=8)
    result = layers.load(cuda)(HOST_FORMS[form](cupy.asarray(x), cupy))
    assert isinstance(result, cupy.ndarray)
    assert_matches(result.get(), layers.expected(np.array(HOST_FORMS[form](x, np), np.float32, order="C")))


def test_eight_threads_each_get_their_own_answer(layers, device):
    model, start = layers.load(device), threading.Barrier(8)

    def work(tag):
        start.wait()
        inputs = [layers.inputs(seed=10 * tag + turn, n=1 + tag % 2, w=5)[0] for turn in range(6)]
        return [(x, model(x)) for x in inputs]

    with ThreadPoolExecutor(8) as pool:
        calls = [call for each in pool.map(work, range(8)) for call in each]
    for x, result in calls:
        assert_matches(result, layers.expected(x))


def test_threads_with_their_own_streams_share_contexts_safely(layers, cuda, cupy):
    model, start = layers.load(cuda), threading.Barrier(8)

    def work(tag):
        inputs = [layers.inputs(seed=10 * tag + turn, n=2, w=5)[0] for turn in range(4)]
        with cupy.cuda.Stream(non_blocking=True):
            start.wait()
            results = [model(cupy.asarray(x)) for x in inputs]
            return [(x, result.get()) for x, result in zip(inputs, results, strict=True)]

    with ThreadPoolExecutor(8) as pool:
        calls = [call for each in pool.map(work, range(8)) for call in each]
    for x, result in calls:
        assert_matches(result, layers.expected(x))


def _still_being_written(x, stream, cupy):
    with stream:
        source, array = cupy.asarray(x), cupy.zeros(x.shape, x.dtype)
        stream.synchronize()
        for _ in range(50):  # A real GPU needs a queue of work for the last write to be late.
            array.fill(0)
        array[...] = source
    return array


@pytest.mark.parametrize("producer", [InterfaceProducer, DLPackProducer])
def test_waits_for_an_input_written_on_another_stream(producer, layers, cuda, cupy):
    model, (x,) = layers.load(cuda), layers.inputs(n=3, w=9)
    writer, reader = cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream(non_blocking=True)
    for _ in range(3):
        foreign = producer(_still_being_written(x, writer, cupy), writer)
        with reader:
            result = model(foreign)
            del foreign
            assert_matches(result.copy().get(), layers.expected(x))


def test_calls_on_two_streams_do_not_overtake_each_other(layers, cuda, cupy):
    model, results = layers.load(cuda), []
    for seed in range(4):
        (x,), stream = layers.inputs(seed, n=3, w=9), cupy.cuda.Stream(non_blocking=True)
        array = _still_being_written(x, stream, cupy)
        with stream:
            results.append((x, stream, array, model(array)))
    for x, stream, _, result in reversed(results):
        with stream:
            assert_matches(result.get(), layers.expected(x))


def test_a_call_on_device_arrays_does_not_wait(layers, cuda, cupy, emulator):
    model, x = layers.load(cuda), cupy.asarray(*layers.inputs(n=2, w=3))
    before = emulator.synchronizations
    for _ in range(3):
        model(x)
    assert emulator.synchronizations == before


def test_a_kept_result_stays_as_it_was(layers, device):
    model = layers.load(device)
    inputs = [layers.inputs(seed, n=2, w=4)[0] for seed in range(4)]
    results = [model(x) for x in inputs]
    for x, result in zip(inputs, results, strict=True):
        assert_matches(result, layers.expected(x))


def test_outputs_share_memory_with_nothing(subject, device):
    def build(g):
        x = g.input("n", 3)
        y = g.Neg(x)
        return g.Identity(x), g.Reshape(x, [-1]), y, g.Identity(y), g.Identity([1.0, 2.0])

    model, x = subject(build).load(device), np.ones((2, 3), np.float32)
    for index, result in enumerate(results := model(x)):
        result[...] = index + 5
    assert [np.unique(result).tolist() for result in results] == [[5], [6], [7], [8], [9]]
    assert (x == 1).all()
    assert model(x)[4].tolist() == [1, 2]


def test_new_addresses_and_returning_sizes_match_with_graphs_off(layers, cuda, cupy, monkeypatch):
    with_graphs = layers.load(cuda)
    monkeypatch.setenv("GPURT_CUDA_GRAPHS", "0")
    without = layers.load(cuda)
    inputs = [layers.inputs(seed, n=2, w=w)[0] for seed, w in enumerate([5, 5, 5, 70, 5, 5, 70, 70, 5, 70])]
    arrays = list(map(cupy.asarray, inputs))
    for x, array, result in zip(inputs, arrays, list(map(with_graphs, arrays)), strict=True):
        np.testing.assert_array_equal(result.get(), without(array).get())
        assert_matches(result.get(), layers.expected(x))


def test_an_empty_batch_between_others(layers, device):
    model = layers.load(device)
    for batch in (0, 2, 0, 0, 2):
        (x,) = layers.inputs(n=batch, w=3)
        assert_matches(model(x), layers.expected(x))


def test_inputs_by_position_by_name_and_mixed(subject, device):
    model = subject(lambda g: g.Sub(g.input("n"), g.input("n"))).load(device)
    a, b = np.float32([5, 7]), np.float32([1, 2])
    for result in (model(a, b), model(a, x1=b), model(x1=b, x0=a), *model.run({"x1": b, "x0": a}).values()):
        assert result.tolist() == [4, 5]


def test_host_and_device_inputs_together_give_device_outputs(subject, cuda, cupy):
    model = subject(lambda g: g.Sub(g.input("n"), g.input("n"))).load(cuda)
    assert model(np.float32([5, 7]), cupy.asarray(np.float32([1, 2]))).get().tolist() == [4, 5]


def test_integers_convert_by_value(subject, device):
    model = subject(lambda g: g.Neg(g.input("n", dtype=np.int32))).load(device)
    for x in (np.int64([3, -4]), np.float32([3, -4]), np.array([3, -4], ">i4")):
        assert model(x).tolist() == [-3, 4]
    for x in (np.int64([2**40]), np.float64([0.5]), np.float32([np.nan]), np.array(["3"])):
        with pytest.raises(gpurt.Error, match=f"takes int32, but was given {x.dtype}"):
            model(x)


def test_a_device_array_is_never_narrowed_unseen(subject, cuda, cupy):
    model = subject(lambda g: g.Neg(g.input("n", dtype=np.int32))).load(cuda)
    assert model(cupy.asarray(np.int16([3]))).get().tolist() == [-3]
    with pytest.raises(gpurt.Error, match="takes int32, but was given float32"):
        model(cupy.asarray(np.float32([3])))


def test_specs_give_names_types_and_shapes(layers, device):
    model = layers.load(device)
    assert model.inputs == (gpurt.Spec("x0", np.dtype(np.float32), ("n", "w", 8)),)
    assert [(spec.dtype, spec.shape) for spec in model.outputs] == [(np.float32, ("n", "w", 8))]


def test_height_and_width_under_one_name_may_differ(subject, device):
    model = subject(lambda g: g.Transpose(g.input("side", "side"))).load(device)
    assert model(np.float32([[1, 2, 3]])).tolist() == [[1], [2], [3]]


@pytest.mark.parametrize(
    ("dtype", "kept", "changed"),
    [
        (np.float16, np.int64([2048, -65504]), [np.int64([70000]), np.int16([2049]), np.float32([1e5]), [70000]]),
        (np.float16, np.float64([0.1, -np.inf]), [np.uint16([65535])]),
        (np.float32, np.int64([2**40, -(2**63)]), [np.int32([2**24 + 1]), np.int64([2**63 - 1]), np.float64([1e300])]),
        (np.float64, np.uint64([2**63]), [np.int64([2**53 + 1]), np.uint64([2**64 - 1])]),
    ],
)
def test_a_float_input_takes_only_what_it_can_hold(dtype, kept, changed, subject):
    model = subject(lambda g: g.Identity(g.input("n", dtype=dtype))).load("cpu")
    np.testing.assert_array_equal(model(kept), kept.astype(dtype))
    for x in changed:
        with pytest.raises(gpurt.Error, match=r"'x0' takes .* values that would change"):
            model(x)


def test_integers_on_a_gpu_are_not_rounded_unseen(subject, cuda, cupy):
    model = subject(lambda g: g.Neg(g.input("n"))).load(cuda)
    assert model(cupy.asarray(np.int64([3]))).get().tolist() == [-3]
    with pytest.raises(gpurt.Error, match=r"'x0' takes float32.* values that would change"):
        model(cupy.asarray(np.int64([2**24 + 1])))


def test_a_mask_is_never_dropped(layers, device):
    model, (x,) = layers.load(device), layers.inputs(n=2, w=3)
    assert_matches(model(np.ma.masked_array(x)), layers.expected(x))
    masked = np.ma.masked_greater(x, 1)
    for call in (lambda: model(masked), lambda: model(list(masked)), lambda: next(model.map([masked]))):
        with pytest.raises(gpurt.Error, match="'x0' has masked items"):
            call()
