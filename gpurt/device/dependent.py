"""Programmatic dependent launch: a kernel starts while the one before it still runs, and waits for it on the GPU."""

from array import array
from collections.abc import Iterable

from . import driver
from .device import BUFFER_POINTER, BUFFER_SIZE, END, MAX_ARGUMENT_BYTES, SIZES_ADDRESS, BoundLaunch, Device

_FIRST_CAPABILITY = (9, 0)
_FIRST_DRIVER = 12030  # A capture records such a launch as data on an edge, which graphs have from CUDA 12.3.


def has_dependent_launch(device: Device) -> bool:
    return device.capability >= _FIRST_CAPABILITY and (driver.installed_version() or 0) >= _FIRST_DRIVER


class PlainLauncher:
    def __init__(self, device: Device) -> None:
        self._device = device

    def launch_all(self, launches: Iterable[BoundLaunch], stream: int, *, after_kernel: bool = False) -> None:
        """`after_kernel` says that the stream's latest work is a kernel of ours."""
        launch = self._device.launch
        for kernel, grid, threads, shared_bytes, arguments, nbytes in launches:
            launch(kernel, grid, threads, shared_bytes, arguments, nbytes, stream)


class DependentLauncher(PlainLauncher):
    """It reuses the driver's structures from launch to launch, so it serves one thread at a time."""

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        api = driver.api
        attribute = api.CUlaunchAttribute()
        attribute.id = api.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        attribute.value.programmaticStreamSerializationAllowed = 1
        self._config = config = api.CUlaunchConfig()
        config.blockDimY = config.blockDimZ = 1
        config.attrs, config.numAttrs = [attribute], 1
        self._extra = array("Q", (BUFFER_POINTER, 0, BUFFER_SIZE, 0, END))

    def launch_all(self, launches: Iterable[BoundLaunch], stream: int, *, after_kernel: bool = False) -> None:
        """CUDA defines the overlap only between two kernels, so after anything else the first launch is plain."""
        config, extra, launch = self._config, self._extra, driver.api.cuLaunchKernelEx
        extra_address = extra.buffer_info()[0]
        config.hStream = stream
        for kernel, grid, threads, shared_bytes, arguments, nbytes in launches:
            if after_kernel and kernel.awaits and nbytes <= MAX_ARGUMENT_BYTES:
                config.gridDimX, config.gridDimY, config.gridDimZ = grid
                config.blockDimX, config.sharedMemBytes = threads, shared_bytes
                extra[1], extra[3] = arguments, SIZES_ADDRESS + nbytes
                (status,) = launch(config, kernel.handle, 0, extra_address)
                if status:
                    raise driver.failure(status, f"launch {kernel.name} on {grid} blocks of {threads} threads")
            else:
                self._device.launch(kernel, grid, threads, shared_bytes, arguments, nbytes, stream)
                after_kernel = True
