"""Moves arrays between the host and a GPU."""

from typing import Any

import numpy as np

from gpurt.device import Device, is_device_array, open_device
from gpurt.device.choosing import find_device
from gpurt.runtime.inputs import host_view
from gpurt.support.errors import Error


def device_of(array: Any) -> Device:
    """An array with only the CUDA array interface is taken to be on the first GPU. Borrowing it checks that."""
    return open_device(array.__dlpack_device__()[1] if hasattr(array, "__dlpack_device__") else 0)


def to_numpy(x: Any) -> np.ndarray:
    """A NumPy array with the values of any array. One that is on a GPU is copied, after the work that makes it."""
    if not is_device_array(x):
        return host_view(x)
    gpu = device_of(x)
    with gpu.activate():
        array = gpu.arrays.borrow(x)
        array, stream = gpu.arrays.dense(array, array.dtype), gpu.arrays.current_stream()
        result = np.empty(array.shape, array.dtype)
        gpu.download(result.ctypes.data, gpu.arrays.address(array), result.nbytes, stream)
        gpu.synchronize(stream)
    return result


def asarray(x: Any, device: str = "auto") -> Any:
    """A CuPy array on that GPU, or a NumPy array for the CPU. One that is already there is not copied."""
    gpu = find_device(device)
    if gpu is None:
        return to_numpy(x)
    if is_device_array(x) and device_of(x) is gpu:
        with gpu.activate():
            return gpu.arrays.borrow(x)
    host = to_numpy(x)
    if host.dtype.kind in "OSUTmM":
        raise Error(f"A GPU holds only numbers and booleans, but this array's type is {host.dtype}. Convert it first.")
    host = host.astype(host.dtype.newbyteorder("="), order="C", copy=False)
    with gpu.activate():
        array, stream = gpu.arrays.empty(host.shape, host.dtype), gpu.arrays.current_stream()
        gpu.upload(gpu.arrays.address(array), host.ctypes.data, host.nbytes, stream)
        gpu.synchronize(stream)  # Pinned memory is read only when the stream gets to it.
    return array
