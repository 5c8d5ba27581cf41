"""A GPU, and the work that can be queued on it."""

import importlib.util
import threading
from array import array
from collections.abc import Callable, Sequence
from typing import TypeAlias

from ..support.errors import Error
from . import compiler, driver
from .arrays import Arrays
from .direct import check_all, find_function
from .driver import Context, check
from .handles import Event, Graph, Kernel, Memory, PinnedMemory, Stream
from .source import KernelSource

MINIMUM_CAPABILITY = (7, 5)

# cuLaunchKernel takes packed arguments as a list of tagged pointers, one of them to the byte count.
# In this table the count n lies at byte offset n, so a launch need not store its own.
END, BUFFER_POINTER, BUFFER_SIZE = 0, 1, 2
MAX_ARGUMENT_BYTES = 4096
_SIZES = array("Q", range(0, MAX_ARGUMENT_BYTES + 1, 8))
SIZES_ADDRESS = _SIZES.buffer_info()[0]

BoundLaunch: TypeAlias = tuple[Kernel, tuple[int, int, int], int, int, int, int]  # As `Device.launch` takes them.


class CaptureInvalidatedError(Error):
    """Something that a capture forbids was called during it, such as a device-wide synchronise in another thread."""


class Device:
    """Addresses and streams are plain integers. Every method must be called inside `with device.activate()`."""

    def __init__(self, index: int) -> None:
        api = driver.api
        handle = check(api.cuDeviceGet(index), "find the GPU")

        def attribute(name: str) -> int:
            key = getattr(api.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return check(api.cuDeviceGetAttribute(key, handle), "describe the GPU")

        self.index = index
        self.name: str = check(api.cuDeviceGetName(256, handle), "name the GPU").split(b"\0")[0].decode()
        self.capability = (attribute("COMPUTE_CAPABILITY_MAJOR"), attribute("COMPUTE_CAPABILITY_MINOR"))
        self.multiprocessors = attribute("MULTIPROCESSOR_COUNT")
        self.max_shared_bytes = attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        if self.capability < MINIMUM_CAPABILITY:
            raise Error(
                f"gpurt needs compute capability 7.5 or later, but cuda:{index} ({self.name}) has "
                f'{self.capability[0]}.{self.capability[1]}. Use a newer GPU, or device="cpu".'
            )
        self._context = Context(handle)
        self._copy = find_function("cuMemcpyDtoDAsync", 12000, 4, may_block=True)
        self._kernels: dict[KernelSource, Kernel] = {}
        self._loading = threading.Lock()
        self.arrays = Arrays(index, self._context)

    def activate(self) -> Context:
        """Makes this GPU current on this thread, for CuPy too, and restores the previous one afterwards."""
        return self._context

    def allocate(self, nbytes: int) -> Memory:
        return Memory(self._context, nbytes)

    def allocate_pinned(self, nbytes: int) -> PinnedMemory:
        return PinnedMemory(self._context, nbytes)

    def new_stream(self) -> Stream:
        return Stream(self._context)

    def new_event(self, *, timed: bool = False) -> Event:
        return Event(self._context, timed=timed)

    def load_kernels(self, sources: Sequence[KernelSource]) -> list[Kernel]:
        """Compiles what is new, in parallel, and loads it in full, so that no launch has to."""
        with self._loading:
            new = [source for source in dict.fromkeys(sources) if source not in self._kernels]
            for source, binary in zip(new, compiler.compile_kernels(new, self.capability), strict=True):
                self._kernels[source] = Kernel(source.function, binary.image, binary.symbol, awaits=source.awaits)
        return [self._kernels[source] for source in sources]

    def launch(
        self,
        kernel: Kernel,
        grid: tuple[int, int, int],
        threads: int,
        shared_bytes: int,
        arguments: int,
        argument_bytes: int,
        stream: int,
    ) -> None:
        """`arguments` is the host address of the packed 8-byte words, which are copied before this returns."""
        if argument_bytes > MAX_ARGUMENT_BYTES or argument_bytes & 7:
            raise ValueError(f"{kernel.name} was given {argument_bytes} bytes of arguments, not up to 512 whole words")
        extra = array("Q", (BUFFER_POINTER, arguments, BUFFER_SIZE, SIZES_ADDRESS + argument_bytes, END))
        x, y, z = grid
        (status,) = driver.api.cuLaunchKernel(
            kernel.handle, x, y, z, threads, 1, 1, shared_bytes, stream, 0, extra.buffer_info()[0]
        )
        if status:
            raise driver.failure(status, f"launch {kernel.name} on {grid} blocks of {threads} threads")

    def upload(self, address: int, host_address: int, nbytes: int, stream: int) -> None:
        """Pinned memory is read when the stream gets there; other memory is read before this returns."""
        if nbytes:
            check(driver.api.cuMemcpyHtoDAsync(address, host_address, nbytes, stream), "copy to the GPU")

    def download(self, host_address: int, address: int, nbytes: int, stream: int) -> None:
        if nbytes:
            check(driver.api.cuMemcpyDtoHAsync(host_address, address, nbytes, stream), "copy from the GPU")

    def copy(self, to: int, source: int, nbytes: int, stream: int) -> None:
        if nbytes and (status := self._copy(to, source, nbytes, stream)):
            check_all([status], "copy within the GPU")

    def zero(self, address: int, nbytes: int, stream: int) -> None:
        if nbytes:
            check(driver.api.cuMemsetD8Async(address, 0, nbytes, stream), "clear memory")

    def synchronize(self, stream: int) -> None:
        check(driver.api.cuStreamSynchronize(stream), "finish its work")

    def capture(self, stream: int, record: Callable[[], None]) -> Graph:
        """Turns what `record` queues on `stream` into a graph, and runs none of it. Other threads carry on."""
        api = driver.api
        mode = api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        check(api.cuStreamBeginCapture(stream, mode), "begin a capture")
        invalidated = api.CUresult.CUDA_ERROR_STREAM_CAPTURE_INVALIDATED
        try:
            record()
        except BaseException as error:
            status, captured = api.cuStreamEndCapture(stream)
            if not status:
                check(api.cuGraphDestroy(captured), "drop a capture")
            elif status == invalidated and isinstance(error, Error):
                raise CaptureInvalidatedError(str(error)) from error
            raise
        status, captured = api.cuStreamEndCapture(stream)
        if status:
            failure = driver.failure(status, "end a capture")
            raise CaptureInvalidatedError(str(failure)) if status == invalidated else failure
        try:
            return Graph(self._context, captured)
        finally:
            check(api.cuGraphDestroy(captured), "drop a capture")


_devices: dict[int, Device] = {}


def open_device(index: int) -> Device:
    """The same object for each call with one index. Raises an `Error` with the remedy if the GPU cannot be used."""
    if driver.forked:
        raise Error(driver.FORK_MESSAGE)
    if index in _devices:
        return _devices[index]
    driver.start()
    count = check(driver.api.cuDeviceGetCount(), "count the GPUs")
    if not 0 <= index < count:
        raise Error(
            f"cuda:{index} was asked for, but the driver offers {count} GPU(s), numbered from cuda:0. "
            "Choose one of those, or check CUDA_VISIBLE_DEVICES."
        )
    if importlib.util.find_spec("cupy") is None:  # Only device arrays need it, so its slow import waits for them.
        raise driver.missing_package("CuPy")
    built_for, runs = compiler.version()[0], (driver.installed_version() or 0) // 1000
    if built_for > runs:
        raise Error(
            f"The GPU packages are for CUDA {built_for}, but the driver stops at CUDA {runs}. Update the driver, "
            f"or run: pip uninstall cupy-cuda{built_for}x && {driver.pip_line()}"
        )
    return _devices.setdefault(index, Device(index))
