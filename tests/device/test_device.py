import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from gpurt import Error
from gpurt.device import open_device
from tests.device.harness import fetch, launch, put, run, source
from tests.emulator import AMPERE

X = np.arange(200, dtype=np.float32)


@pytest.fixture
def add(device):
    (kernel,) = device.load_kernels([source("add")])
    return lambda to, start, amount, stream: launch(device, kernel, to, start, amount, 200, threads=256, stream=stream)


def test_a_device_and_its_kernels_are_made_once(device):
    assert open_device(0) is device
    first, other, again = device.load_kernels([source("add"), source("halve"), source("add")])
    assert first is again is device.load_kernels([source("add")])[0]
    assert other is not first


def test_structs_and_grids_reach_the_kernel(device):
    found = run(device, source("place"), np.zeros((4, 3, 2), np.int64), -(2**33), 1, 10, 100, 7, grid=(2, 3, 4))
    z, y, x = np.indices((4, 3, 2))
    np.testing.assert_array_equal(found, -(2**33) * (x + 10 * y + 100 * z) + 7)


def test_denormals_survive(device):
    tiny = np.full(32, 1e-40, np.float32)
    np.testing.assert_array_equal(run(device, source("halve"), tiny, tiny), tiny / 2)


def test_all_shared_memory_can_be_reserved_and_stays_so(device):
    (kernel,) = device.load_kernels([source("reverse_through_shared")])
    with pytest.raises(Error, match="shared memory"):
        kernel.reserve_shared(device.max_shared_bytes + 1024)
    kernel.reserve_shared(device.max_shared_bytes)
    kernel.reserve_shared(16)
    x = np.arange(device.max_shared_bytes // 4, dtype=np.float32)
    out, memory = device.allocate(x.nbytes), put(device, x)
    launch(device, kernel, out, memory, x.size, threads=128, shared=x.nbytes)
    np.testing.assert_array_equal(fetch(device, out, np.float32), x[::-1])


def test_copies_and_empty_memory(device):
    nothing, first, second = device.allocate(0), put(device, X), device.allocate(X.nbytes)
    assert (nothing.nbytes, device.allocate_pinned(0).bytes.size, first.address % 256) == (0, 0, 0)
    device.copy(nothing.address, first.address, 0, 0)
    device.copy(second.address, first.address, X.nbytes, 0)
    device.zero(second.address + 40, 40, 0)
    np.testing.assert_array_equal(fetch(device, second, np.float32), np.where(X // 10 == 1, 0, X))


def test_kernels_write_pinned_memory_and_a_view_keeps_it(device, add):
    pinned, memory = device.allocate_pinned(X.nbytes), put(device, X)
    add(pinned, memory, 1, 0)
    view = pinned.bytes.view(np.float32)
    del pinned
    gc.collect()
    device.synchronize(0)
    np.testing.assert_array_equal(view, X + 1)


def test_events_order_streams(device, add):
    first, second, event, memory = device.new_stream(), device.new_stream(), device.new_event(), put(device, X)
    assert event.done()
    add(memory, memory, 1, first.handle)
    event.record(first.handle)
    event.make_wait(second.handle)
    np.testing.assert_array_equal(fetch(device, memory, np.float32, second.handle), X + 1)
    assert event.done()


def test_an_event_is_pending_until_waited_for(emulator, device, add):
    pinned, event, memory = device.allocate_pinned(X.nbytes), device.new_event(), put(device, X)
    add(pinned, memory, 1, 0)
    event.record(0)
    assert not event.done()
    event.synchronize()
    np.testing.assert_array_equal(pinned.bytes.view(np.float32), X + 1)


def test_a_graph_replays_on_any_stream(device, add):
    stream, other, memory = device.new_stream(), device.new_stream(), put(device, X)
    graph = device.capture(stream.handle, lambda: [add(memory, memory, amount, stream.handle) for amount in (1, 10)])
    np.testing.assert_array_equal(fetch(device, memory, np.float32, stream.handle), X)
    for handle in (stream.handle, other.handle, 0):
        graph.launch(handle)
    del graph
    np.testing.assert_array_equal(fetch(device, memory, np.float32), X + 33)


def test_a_failed_capture_leaves_the_stream_usable(device, add):
    stream, memory = device.new_stream(), put(device, X)
    with pytest.raises(ZeroDivisionError):
        device.capture(stream.handle, lambda: [add(memory, memory, 5, stream.handle), 1 / 0])
    with pytest.raises(Error, match="CAPTURE"):
        device.capture(stream.handle, lambda: device.synchronize(stream.handle))
    add(memory, memory, 1, stream.handle)
    np.testing.assert_array_equal(fetch(device, memory, np.float32, stream.handle), X + 1)


@pytest.mark.parametrize("elsewhere", [False, True])
def test_dropping_memory_does_not_break_a_capture(device, add, elsewhere):
    stream, memory = device.new_stream(), put(device, X)
    doomed = [device.allocate(1 << 22), device.allocate_pinned(64), device.new_stream(), device.new_event()]

    def record():
        add(memory, memory, 1, stream.handle)
        if elsewhere:
            thread = threading.Thread(target=doomed.clear)
            thread.start()
            thread.join()
        doomed.clear()
        add(memory, memory, 2, stream.handle)

    device.capture(stream.handle, record).launch(0)
    np.testing.assert_array_equal(fetch(device, memory, np.float32), X + 3)


def test_dropped_memory_outlasts_the_work_that_uses_it(device, add):
    stream, out, doomed = device.new_stream(), device.allocate(X.nbytes), [put(device, X)]
    add(out, doomed[0], 1, stream.handle)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(doomed.clear).result()
    np.testing.assert_array_equal(fetch(device, out, np.float32, stream.handle), X + 1)


def test_dropped_memory_is_given_back(emulator, device):
    before = emulator.settled_bytes(), emulator.pinned_bytes
    held = [device.allocate(1000), device.allocate_pinned(300)]
    assert (emulator.live_bytes, emulator.pinned_bytes) == (before[0] + 1000, before[1] + 300)
    held.clear()
    assert (emulator.live_bytes, emulator.pinned_bytes) == before


def test_running_out_of_memory_leaves_the_device_usable(device):
    with pytest.raises(Error, match="not enough free memory"):
        device.allocate(1 << 42)
    np.testing.assert_array_equal(fetch(device, put(device, X), np.float32), X)


def test_the_memory_limit_counts_what_is_live(emulator, device):
    emulator.memory_limit = emulator.settled_bytes() + emulator.array_bytes + 1000
    held = device.allocate(600)
    with pytest.raises(Error, match="600 bytes"):
        device.allocate(600)
    del held
    assert device.allocate(600).nbytes == 600


def test_threads_capture_and_run_side_by_side(device, add):
    def work(tag):
        with device.activate():
            stream = device.new_stream()
            for _ in range(10):
                memory = put(device, X, stream.handle)
                graph = device.capture(stream.handle, lambda at=memory: add(at, at, tag, stream.handle))
                graph.launch(stream.handle)
                add(memory, memory, tag, stream.handle)
                np.testing.assert_array_equal(fetch(device, memory, np.float32, stream.handle), X + 2 * tag)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def test_activation_restores_the_previous_device(emulator, device, cupy):
    with pytest.raises(KeyError), open_device(AMPERE).activate():
        raise KeyError(cupy.cuda.Device().id)
    with open_device(AMPERE).activate():
        with device.activate():
            assert cupy.cuda.Device().id == 0
        assert cupy.cuda.Device().id == AMPERE
    assert fetch(device, put(device, X), np.float32)[5] == 5
