"""Objects that own something in the driver, and give it back when they are dropped."""

import ctypes
import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from . import driver
from .driver import Context, check

ALIGNMENT = 256  # Of every allocation, and so of every buffer within one.


def aligned(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


def release_with(owner: object, context: Context, destroy: Callable[[Any], Any], handle: Any) -> None:
    """The collector may run this on any thread and in the middle of anything, so it takes no lock."""

    def release() -> None:
        if not driver.forked:  # A child's copy of a handle names nothing.
            with context, driver.beside_captures():
                check(destroy(handle), "release a resource")

    weakref.finalize(owner, release).atexit = False  # The driver reclaims everything at exit.


class Memory:
    """Device memory.

    cuMemFree waits for the work in flight on every stream, so it is safe to drop this while kernels use it.
    An explicit cuCtxSynchronize would do the same, but would invalidate every capture in progress.
    """

    def __init__(self, context: Context, nbytes: int) -> None:
        self.nbytes = nbytes
        with driver.beside_captures():
            pointer = check(driver.api.cuMemAlloc(max(nbytes, 1)), f"allocate {nbytes:,} bytes on the GPU")
        self.address = int(pointer)
        release_with(self, context, driver.api.cuMemFree, pointer)


class PinnedMemory:
    """Page-locked host memory. With unified addressing, kernels reach it at the same address."""

    def __init__(self, context: Context, nbytes: int) -> None:
        api = driver.api
        flags = api.CU_MEMHOSTALLOC_PORTABLE | api.CU_MEMHOSTALLOC_DEVICEMAP
        self.nbytes = nbytes
        with driver.beside_captures():
            self.address = int(check(api.cuMemHostAlloc(max(nbytes, 1), flags), f"pin {nbytes:,} bytes on the host"))
        # The buffer is the owner, so that a view which outlives this object stays valid.
        buffer = (ctypes.c_ubyte * max(nbytes, 1)).from_address(self.address)
        release_with(buffer, context, api.cuMemFreeHost, self.address)
        self.bytes = np.frombuffer(memoryview(buffer), np.uint8)[:nbytes]


class Stream:
    """A stream that does not synchronise with the legacy default stream."""

    def __init__(self, context: Context) -> None:
        api = driver.api
        stream = check(api.cuStreamCreate(api.CUstream_flags.CU_STREAM_NON_BLOCKING), "create a stream")
        self.handle = int(stream)
        release_with(self, context, api.cuStreamDestroy, stream)


class Event:
    """A point in a stream. One that was never recorded counts as done."""

    def __init__(self, context: Context, *, timed: bool = False) -> None:
        api = driver.api
        flags = api.CUevent_flags.CU_EVENT_DEFAULT if timed else api.CUevent_flags.CU_EVENT_DISABLE_TIMING
        self._handle = check(api.cuEventCreate(flags), "create an event")
        release_with(self, context, api.cuEventDestroy, self._handle)

    def record(self, stream: int) -> None:
        check(driver.api.cuEventRecord(self._handle, stream), "record an event")

    def make_wait(self, stream: int) -> None:
        """Holds later work on `stream` until the latest `record` is reached. The host does not wait."""
        check(driver.api.cuStreamWaitEvent(stream, self._handle, 0), "make a stream wait")

    def synchronize(self) -> None:
        check(driver.api.cuEventSynchronize(self._handle), "finish its work")

    def milliseconds_since(self, start: "Event") -> float:
        """Both must be timed, and have been reached."""
        return check(driver.api.cuEventElapsedTime(start._handle, self._handle), "time its work")

    def done(self) -> bool:
        result = driver.api.cuEventQuery(self._handle)
        if result[0] == driver.api.CUresult.CUDA_ERROR_NOT_READY:
            return False
        check(result, "finish its work")
        return True


class Graph:
    """Captured work, ready to replay. It keeps none of the memory that it uses alive."""

    def __init__(self, context: Context, captured: Any) -> None:
        self.handle = check(driver.api.cuGraphInstantiate(captured, 0), "instantiate a graph")
        release_with(self, context, driver.api.cuGraphExecDestroy, self.handle)

    def launch(self, stream: int) -> None:
        check(driver.api.cuGraphLaunch(self.handle, stream), "launch a graph")


class Kernel:
    """A loaded kernel. Models share it and graphs point at it, so it stays for the life of the process."""

    def __init__(self, name: str, image: bytes, symbol: str, *, awaits: bool = False) -> None:
        self.name, self.awaits = name, awaits
        self._lock = threading.Lock()
        with driver.beside_captures():
            module = check(driver.api.cuModuleLoadData(image), f"load {name}")
            # Under lazy loading, it is this call that puts the code on the GPU.
            self.handle = check(driver.api.cuModuleGetFunction(module, symbol.encode()), f"load {name}")

    def reserve_shared(self, nbytes: int) -> None:
        """Allows launches with this much dynamic shared memory. The allowance never shrinks."""
        api = driver.api
        limit = api.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        action = f"reserve {nbytes:,} bytes of shared memory for {self.name}"
        with self._lock:
            if nbytes > check(api.cuFuncGetAttribute(limit, self.handle), action):
                check(api.cuFuncSetAttribute(self.handle, limit, nbytes), action)
