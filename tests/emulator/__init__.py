"""A GPU for tests, made of a fake driver library below the real `gpurt.device` and the real cuda-bindings.

Only the compiler (g++ for NVRTC) and the `cupy` module are swapped in Python. See docs/reference/testing.md.
"""

import ctypes
import functools
import gc
import importlib
import os
import sys
from contextlib import contextmanager

from gpurt.device import compiler, device, driver
from gpurt.runtime import recordings
from tests.emulator import build

# Device indices. cuda:0 is like an H100: capability 9.0, 132 multiprocessors, 227 KiB of shared memory.
TURING = 1  # 7.5, with 64 KiB
AMPERE = 2  # 8.6, with 99 KiB
SMALL = 3  # 9.0, with 2 multiprocessors
VOLTA = 4  # 7.0, which gpurt refuses

DEFAULT_MEMORY_LIMIT = 8 << 30


class State(ctypes.Structure):
    """The driver's counters and settings, in place. Counters only grow, so tests compare before and after."""

    _fields_ = [
        (name, ctypes.c_int64)
        for name in (
            "launches",  # Of kernels, captured ones included.
            "captures",  # Graphs made, by a capture or node by node.
            "graph_replays",
            "compiles",  # Kernels asked of the compiler, whether or not they were on disk.
            "allocations",  # Device and pinned, but not CuPy's.
            "synchronizations",  # Times that the host waited for a stream or an event.
            "live_bytes",  # Device memory, but not CuPy's.
            "pinned_bytes",
            "array_bytes",  # CuPy's.
            "memory_limit",  # On live_bytes + array_bytes. Set it to provoke running out.
            "kernels_run",  # Its parity picks the order of blocks and threads in the next kernel.
            "unplugged",
            "dependent_launches",  # Those of `launches` that may start before the kernel ahead of them ends.
            "watches_every_launch",  # Set it to hold plain launches, too, to the rules of dependent ones.
            "graph_nodes",  # Of the latest graph.
            "graph_depth",  # The nodes on its longest path.
            "node_updates",
            "copies",  # To, from and within the GPU.
            "does_nothing",  # Set it to time the host alone: launches, updates, copies and waits return at once.
            "map_encodings",  # Of tensor maps.
        )
    ]


def await_own_graphs():
    """Sizes that come back get theirs on another thread."""
    recordings.builder.submit(lambda: None).result()


class Emulator:
    """Has the fields of `State` as attributes, and `sources`: every kernel compiled so far."""

    def __init__(self, library):
        state = State.in_dll(library, "emulator_state")
        vars(self).update(library=library, sources=[], _state=state, _unplugged_devices={}, _counted=False)
        self.memory_limit = DEFAULT_MEMORY_LIMIT

    def __getattr__(self, name):
        return getattr(self._state, name)

    def __setattr__(self, name, value):
        getattr(self._state, name)  # A misspelt setting must not pass quietly.
        setattr(self._state, name, value)

    def finish(self):
        """Runs all the work still queued, and raises if any kernel has faulted."""
        await_own_graphs()
        if driver.api is not None:
            driver.check((driver.api.CUresult(self.library.emulator_finish()),), "finish its work")

    def settled_bytes(self):
        """`live_bytes`, after collecting garbage."""
        gc.collect()
        return self.live_bytes

    @contextmanager
    def plugged_in(self):
        """For one test. Afterwards the machine seems to have no GPU, so other tests do not depend on their order."""
        self.unplugged, self.kernels_run, self.memory_limit = False, 0, DEFAULT_MEMORY_LIMIT
        device._devices.update(self._unplugged_devices)
        try:
            yield
        finally:
            self.unplugged = True
            self._unplugged_devices.update(device._devices)
            device._devices.clear()
            self.finish()

    def _compile(self, sources, capability):
        self.compiles += len(sources)
        self.sources.extend(sources)
        return build.compile_kernels(sources, capability, self._counted)


compile_with_nvrtc = compiler.compile_kernels


@functools.cache
def install(*driver_flags):
    """Makes the emulator this process's CUDA driver. It must come before any use of a real one."""
    # The loader answers later requests for libcuda.so.1 with the first library that has that soname.
    library = ctypes.CDLL(str(build.build_driver(*driver_flags)), ctypes.RTLD_GLOBAL)
    if not hasattr(ctypes.CDLL("libcuda.so.1"), "emulator_state"):
        raise RuntimeError("The real CUDA driver is already loaded in this process, so the emulator cannot be.")
    os.environ.setdefault("GPURT_SELF_CHECK", "0")  # Its cases would take minutes on the largest emulated GPU.
    emulator = Emulator(library)
    compiler.compile_kernels = emulator._compile
    sys.modules["cupy"] = importlib.import_module("tests.emulator.cupy_stand_in")
    return emulator
