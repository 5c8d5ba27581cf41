"""The emulator catches planted faults, and passes the same code without them."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from gpurt import Error
from gpurt.device import open_device
from tests.device.harness import fetch, launch, put, run, source
from tests.emulator import AMPERE, SMALL, TURING

FILE = Path(__file__).with_name("faults.cu")
REPORTED = {
    "writes_past_the_end": "wrote outside an allocation",
    "writes_before_the_start": "wrote outside an allocation",
    "copies_past_the_end": "wrote outside an allocation",
    "reads_far_away": "illegal address",
    "misaligns_a_vector": "misaligned",
    "misaligns_a_cast": "misaligned",
    "divides_by_zero": "division by zero",
    "exceeds_its_bounds": "__launch_bounds__",
    "overruns_static_shared": "outside a fixed array",
    "overruns_dynamic_shared": "outside its dynamic shared memory",
    "splits_a_barrier": "divergent barrier",
    "exits_before_a_barrier": "divergent barrier",
    "shuffles_in_a_branch": "deadlock",
    "multiplies_with_part_of_a_warp": "all 32 lanes",
    "misaligns_ldmatrix": "misaligned ldmatrix",
    "aims_ldmatrix_at_global_memory": "outside shared memory",
    "misaligns_a_copy": "misaligned cp.async",
}
POISONED = [
    "reads_past_the_end",
    "reads_fresh_static_shared",
    "reads_fresh_dynamic_shared",
    "lacks_a_barrier_after_the_first_thread",
    "lacks_a_barrier_after_the_last_thread",
    "trusts_a_warp_to_be_in_step",
    "waits_for_too_few_copies",
    "never_commits_a_copy",
]


def run_planted(name, faulty):
    kernel = source(name, f"static constexpr bool faulty = {int(faulty)};", FILE)
    zeros = np.zeros(96, np.float32)
    return run(open_device(0), kernel, zeros, zeros, grid=(2, 1, 1), threads=96, shared=1552)


@pytest.fixture
def device(emulator):
    with open_device(0).activate():
        yield open_device(0)


@pytest.mark.parametrize("name", REPORTED)
def test_fault_is_reported(emulator, name):
    with pytest.raises(Error, match=f"{name}.*{REPORTED[name]}"):
        run_planted(name, faulty=True)
    assert np.isfinite(run_planted(name, faulty=False)).all()


@pytest.mark.parametrize("name", POISONED)
def test_fault_gives_nan(emulator, name):
    assert np.isnan(run_planted(name, faulty=True)).any()
    assert np.isfinite(run_planted(name, faulty=False)).all()


def test_block_order_alternates(emulator):
    kernel, out = source("notes_its_block", "", FILE), np.zeros(1, np.float32)
    assert {run(open_device(0), kernel, out, grid=(5, 1, 1), threads=1)[0] for _ in range(2)} == {0, 4}


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_fresh_memory_is_nan(device, dtype):
    assert np.isnan(fetch(device, device.allocate(1000), dtype)).all()


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"grid": (1, 65536, 1)}, "too large"),
        ({"grid": (1, 1, 65536)}, "too large"),
        ({"grid": (0, 1, 1)}, "empty"),
        ({"threads": 1025}, "1024 threads"),
        ({"shared": 49153}, "than was reserved"),
    ],
)
def test_launch_limits(device, options, reason):
    with pytest.raises(Error, match=reason):
        launch(device, device.load_kernels([source("add")])[0], 0, 0, 0, 0, **options)


def test_wrong_arguments_are_refused(device):
    (add,) = device.load_kernels([source("add")])
    with pytest.raises(Error, match="takes 32 bytes of arguments, not 24"):
        launch(device, add, 0, 0, 0)
    host = np.zeros(1 << 24, np.uint8)
    with pytest.raises(Error, match="pageable host memory"):
        launch(device, add, host.ctypes.data, 0, 0, 0)


def test_freed_memory_faults(device):
    address = device.allocate(128).address
    launch(device, device.load_kernels([source("add")])[0], address, address, 1, 32)
    with pytest.raises(Error, match="illegal address"):
        device.synchronize(0)


def test_a_copy_must_stay_inside_its_allocation(device):
    small, large = device.allocate(100), device.allocate(200)
    with pytest.raises(Error, match="not inside one allocation"):
        device.copy(small.address, large.address, 101, 0)


def test_work_that_nothing_waits_for_has_not_run(device):
    first, second, memory = device.new_stream(), device.new_stream(), put(device, np.ones(4, np.float32))
    device.zero(memory.address, 16, first.handle)
    assert fetch(device, memory, np.float32, second.handle).all()
    assert fetch(device, memory, np.float32, 0).all()
    assert not fetch(device, memory, np.float32, first.handle).any()


def test_pinned_memory_is_read_late(device):
    pinned, memory = device.allocate_pinned(4), device.allocate(4)
    pinned.bytes[:] = 1
    device.upload(memory.address, pinned.address, 4, 0)
    pinned.bytes[:] = 2
    assert (fetch(device, memory, np.uint8) == 2).all()


def test_a_dropped_array_is_safe_only_on_its_own_stream(device, cupy):
    side, memory, array = device.new_stream(), device.allocate(32), cupy.zeros(4)
    device.copy(memory.address, array.data.ptr, 32, side.handle)
    del array
    device.synchronize(0)
    with pytest.raises(Error, match="after its memory was freed"):
        device.synchronize(side.handle)


def test_capture_rules(device):
    stream, other, event = device.new_stream(), device.new_stream(), device.new_event()
    event.record(other.handle)
    for forbidden in (
        lambda: device.synchronize(stream.handle),
        lambda: device.synchronize(other.handle),
        lambda: event.make_wait(stream.handle),
        event.synchronize,
    ):
        with pytest.raises(Error, match="STREAM_CAPTURE"):
            device.capture(stream.handle, forbidden)
    with pytest.raises(Error, match="legacy stream"):
        device.capture(0, lambda: None)


def test_calls_need_an_active_device(emulator):
    with pytest.raises(Error, match="no context is current"):
        open_device(0).allocate(4)


def test_counters(emulator, device):
    def counts():
        return np.array([emulator.compiles, emulator.launches, emulator.captures, emulator.graph_replays])

    before, stream = counts(), device.new_stream()
    (add,) = device.load_kernels([source("add", "struct Counted;")])
    graph = device.capture(stream.handle, lambda: [launch(device, add, 0, 0, 0, 0, stream=stream.handle) for _ in "ab"])
    for _ in range(3):
        graph.launch(0)
    assert list(counts() - before) == [1, 2, 1, 3]


def test_other_devices(emulator):
    devices = [open_device(index) for index in (0, TURING, AMPERE, SMALL)]
    assert [(each.capability, each.max_shared_bytes // 1024) for each in devices] == [
        ((9, 0), 227),
        ((7, 5), 64),
        ((8, 6), 99),
        ((9, 0), 227),
    ]
    assert (devices[0].multiprocessors, devices[-1].multiprocessors) == (132, 2)


def test_portable_fibers(pytestconfig):
    script = """
import numpy as np, tests.emulator
tests.emulator.install("-DEMULATOR_UCONTEXT", "-O0")
from gpurt.device import open_device
from tests.device.harness import run, source
x = np.arange(200, dtype=np.float32)
assert (run(open_device(0), source("reverse_through_shared"), x, x, 200, threads=64, shared=800) == x[::-1]).all()
"""
    subprocess.run([sys.executable, "-c", script], cwd=pytestconfig.rootpath, check=True)
