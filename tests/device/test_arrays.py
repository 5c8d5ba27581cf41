import numpy as np
import pytest

from gpurt import Error
from gpurt.device import is_device_array
from tests.emulator import AMPERE
from tests.emulator.producers import DLPackProducer, InterfaceProducer

X = np.arange(24, dtype=np.float32).reshape(4, 6)
PRODUCERS = [DLPackProducer, InterfaceProducer]


def test_telling_arrays_apart(device, cupy):
    own = cupy.asarray(X)
    foreign = [producer(own, cupy.cuda.Stream.null) for producer in PRODUCERS]
    values = [own, *foreign, X, DLPackProducer(X, None), [1.0]]
    assert [is_device_array(value) for value in values] == [True, True, True, False, False, False]
    assert [device.arrays.owns(value) for value in values] == [True, False, False, False, False, False]
    assert device.arrays.borrow(own) is own


def test_current_stream(device, cupy):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        assert device.arrays.current_stream() == stream.ptr != 0
    assert device.arrays.current_stream() == 0


@pytest.mark.parametrize("producer", PRODUCERS)
def test_borrowing_shares_memory_and_waits_for_the_producer(device, cupy, producer):
    with cupy.cuda.Stream(non_blocking=True) as writing:
        array = cupy.asarray(X).astype(np.float64)[:, 1::2]
    with cupy.cuda.Stream(non_blocking=True):
        borrowed = device.arrays.borrow(producer(array, writing))
        assert device.arrays.address(borrowed) == array.data.ptr
        np.testing.assert_array_equal(borrowed.get(), X[:, 1::2])


@pytest.mark.parametrize("producer", PRODUCERS)
def test_borrowing_never_stops_the_host(emulator, device, cupy, producer):
    before = emulator.synchronizations
    assert device.arrays.borrow(producer(cupy.asarray(X), cupy.cuda.Stream())).shape == X.shape
    assert device.arrays.borrow(producer(cupy.empty((0, 3)), cupy.cuda.Stream())).shape == (0, 3)
    assert emulator.synchronizations == before


@pytest.mark.parametrize("wrap", [lambda array, stream: array, *PRODUCERS])
def test_an_array_on_another_gpu_is_refused(emulator, device, cupy, wrap):
    with cupy.cuda.Device(AMPERE):
        array = cupy.asarray(X)
    with pytest.raises(Error, match=f"cuda:0.*found one on cuda:{AMPERE}"):
        device.arrays.borrow(wrap(array, cupy.cuda.Stream.null))


def test_an_array_that_cupy_cannot_view_is_refused(device, cupy):
    array = cupy.asarray(X)

    class Swapped:
        __cuda_array_interface__ = array.__cuda_array_interface__ | {"typestr": ">f4"}

    with pytest.raises(Error, match=r"Swapped.*big-endian"):
        device.arrays.borrow(Swapped())


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int64])
def test_dense(device, cupy, dtype):
    array = cupy.asarray(X)
    assert (device.arrays.dense(array, dtype) is array) == (dtype is np.float32)
    views = [lambda x, _: x.T, lambda x, _: x[::-1, 1::2], lambda x, _: x[1, 2, ...]]
    for view in [*views, lambda x, module: module.broadcast_to(x[0], (3, 6))]:
        dense = device.arrays.dense(view(array, cupy), dtype)
        assert dense.flags.c_contiguous
        np.testing.assert_array_equal(dense.get(), view(X, np).astype(dtype), strict=True)


def test_running_out_of_memory(device):
    with pytest.raises(Error, match="not enough free memory"):
        device.arrays.empty((1 << 21, 1 << 21), np.uint8)
    assert device.arrays.empty((2, 0), np.float32).shape == (2, 0)
