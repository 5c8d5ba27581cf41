"""Arrays on the host or a GPU, named as ONNX Runtime names them: by a device's type and number, and an address."""

import ctypes
import math
import operator
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from gpurt.device import Device, open_device
from gpurt.onnxruntime import errors
from gpurt.runtime.transfers import asarray, device_of, to_numpy
from gpurt.support.errors import Error


def device_named(device_type: str, device_id: int | None) -> Device | None:
    """None is the host."""
    if device_type.lower() == "cpu":
        return None
    if device_type.lower() not in ("cuda", "gpu"):
        raise errors.RuntimeError(f"Expected the device type 'cpu' or 'cuda', but found {device_type!r}.")
    try:
        return open_device(device_id or 0)
    except Error as error:
        raise errors.RuntimeError(str(error)) from error


def home_of(array: Any) -> Device | None:
    return None if isinstance(array, np.ndarray | list | None) else device_of(array)


def address_of(array: Any) -> int:
    return array.ctypes.data if (gpu := home_of(array)) is None else gpu.arrays.address(array)


def moved(array: Any, gpu: Device | None) -> Any:
    """Sequences and strings stay on the host."""
    if home_of(array) is gpu or isinstance(array, list | None) or array.dtype.kind == "O":
        return array
    return asarray(array, "cpu" if gpu is None else f"cuda:{gpu.index}")


def empty(shape: Sequence[int], dtype: np.dtype, gpu: Device | None) -> Any:
    if gpu is None:
        return np.empty(_sizes(shape), dtype)
    with gpu.activate():
        return gpu.arrays.empty(_sizes(shape), dtype)


def at_address(address: int, shape: Sequence[int], dtype: np.dtype, gpu: Device | None) -> Any:
    """A view of memory that the application owns."""
    shape = _sizes(shape)
    if 0 in shape:
        return empty(shape, dtype, gpu)
    if not address or dtype.kind in "OSUT":
        raise errors.RuntimeError(f"Expected the address of a buffer of numbers, but found {address} for {dtype}.")
    if gpu is None:
        nbytes = math.prod(shape) * dtype.itemsize
        return np.frombuffer(memoryview((ctypes.c_char * nbytes).from_address(address)), dtype).reshape(shape)
    plain = np.dtype(f"u{dtype.itemsize}") if dtype.kind == "V" else dtype  # The interface cannot spell bfloat16.
    interface = {"version": 3, "data": (address, False), "shape": shape, "typestr": plain.str}
    with gpu.activate():
        view = gpu.arrays.borrow(SimpleNamespace(__cuda_array_interface__=interface))
    return view if plain is dtype else view.view(dtype)


def copy_into(target: Any, source: Any) -> None:
    """Both are dense, and of one type and size. A copy within a GPU is only queued."""
    if (gpu := home_of(target)) is None:
        np.copyto(target, to_numpy(source).reshape(target.shape))
        return
    source = moved(source, gpu)
    with gpu.activate():
        gpu.copy(gpu.arrays.address(target), gpu.arrays.address(source), target.nbytes, gpu.arrays.current_stream())


def wait_for(gpu: Device | None) -> None:
    if gpu is not None:
        with gpu.activate():
            gpu.synchronize(gpu.arrays.current_stream())


def _sizes(shape: Sequence[int]) -> tuple[int, ...]:
    try:
        sizes = tuple(map(operator.index, shape))
    except TypeError:
        raise errors.TypeError(f"Expected a shape of whole numbers, but found {shape!r}.") from None
    if any(size < 0 for size in sizes):
        raise errors.RuntimeError(f"Expected sizes of 0 or more, but found {list(sizes)}.")
    return sizes
