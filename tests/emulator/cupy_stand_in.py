"""Stands in for the part of CuPy that gpurt and its tests use, over emulated memory and streams.

As in CuPy, work is queued on the current stream, and the host sees values only through `get`.
"""

import ctypes
import threading
import weakref
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
from cuda.bindings import driver as api

_library = ctypes.CDLL("libcuda.so.1")
_local = threading.local()
_LEGACY = 1  # How DLPack and the CUDA array interface spell stream 0.


class OutOfMemoryError(MemoryError):
    pass


def _check(result):
    if result[0] == api.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise OutOfMemoryError("out of memory")
    if result[0]:
        raise RuntimeError(f"{api.CUresult(result[0]).name}: {api.cuGetErrorString(result[0])[1].decode()}")
    return result[-1]


def _current_device():
    status, device = api.cuCtxGetDevice()
    return 0 if status else int(device)


@contextmanager
def _on(index):
    _check((_library.emulator_start(),))
    _check(api.cuCtxPushCurrent(_check(api.cuDevicePrimaryCtxRetain(index))))
    try:
        yield
    finally:
        _check(api.cuCtxPopCurrent())


class Device:
    def __init__(self, index=None):
        self.id = _current_device() if index is None else index

    def __enter__(self):
        self._scope = _on(self.id)
        self._scope.__enter__()
        return self

    def __exit__(self, *exception):
        self._scope.__exit__(*exception)

    def synchronize(self):
        _check((_library.emulator_finish(),))


def _entered_streams():
    return vars(_local).setdefault("streams", {}).setdefault(_current_device(), [Stream.null])


def get_current_stream():
    return _entered_streams()[-1]


class Stream:
    def __init__(self, null=False, non_blocking=False):
        self.ptr = 0
        if not null:
            with Device():
                self.ptr = int(_check(api.cuStreamCreate(int(non_blocking))))

    @classmethod
    def from_external(cls, foreign):
        stream = cls(null=True)
        _, stream.ptr = foreign.__cuda_stream__()
        return stream

    def __enter__(self):
        _entered_streams().append(self)
        return self

    def __exit__(self, *exception):
        _entered_streams().pop()

    def synchronize(self):
        with Device():
            _check(api.cuStreamSynchronize(self.ptr))

    def record(self, event=None):
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event):
        with Device():
            _check(api.cuStreamWaitEvent(self.ptr, event.ptr, 0))


Stream.null = Stream(null=True)


class Event:
    def __init__(self, block=False, disable_timing=False):
        with Device():
            self.ptr = int(_check(api.cuEventCreate(0)))

    def record(self, stream=None):
        with Device():
            _check(api.cuEventRecord(self.ptr, (stream or get_current_stream()).ptr))

    def synchronize(self):
        _check(api.cuEventSynchronize(self.ptr))


class _Allocation:
    def __init__(self, nbytes):
        self.address = 0
        if nbytes:
            address = ctypes.c_void_p()
            with Device() as device:
                _check((_library.emulator_allocate_array(ctypes.byref(address), ctypes.c_size_t(nbytes)),))
            self.address = address.value
            weakref.finalize(self, _free, address, device.id, get_current_stream().ptr).atexit = False


def _free(address, index, stream):
    if _library.emulator_start() == 0:  # It is not in a forked child.
        with _on(index):
            _check((_library.emulator_free_array(address, ctypes.c_void_p(stream)),))


def _layout(address, shape, dtype, strides=None):
    """A NumPy array that does the arithmetic of views. Its elements are never touched."""
    dtype = np.dtype(dtype)
    interface = {"version": 3, "data": (address or 256, False), "shape": tuple(shape), "strides": strides}
    raw = np.asarray(SimpleNamespace(__array_interface__=interface | {"typestr": f"|V{dtype.itemsize}"}))
    return raw.view(dtype)


class ndarray:
    def __init__(self, layout, owner, device_id):
        self._layout, self._owner = layout, owner
        self.shape, self.dtype, self.strides, self.flags = layout.shape, layout.dtype, layout.strides, layout.flags
        self.ndim, self.size, self.nbytes, self.itemsize = layout.ndim, layout.size, layout.nbytes, layout.itemsize
        self.data = SimpleNamespace(ptr=layout.ctypes.data if layout.size else 0, device_id=device_id)
        self.device = Device(device_id)

    def _view(self, layout):
        return ndarray(layout, self._owner, self.device.id)

    def __len__(self):
        return len(self._layout)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def __getitem__(self, key):
        key = key if isinstance(key, tuple) else (key,)
        if not all(part is None or part is ... or isinstance(part, int | slice) for part in key):
            raise NotImplementedError("The stand-in has only basic indexing.")
        return self._view(self._layout[key if ... in key else (*key, ...)])

    def __setitem__(self, key, value):
        target = self[key]
        _copy(target, broadcast_to(asarray(value), target.shape))

    def transpose(self, *axes):
        return self._view(self._layout.transpose(*axes))

    @property
    def T(self):
        return self.transpose()

    def reshape(self, *shape):
        dense = ascontiguousarray(self)
        return dense._view(dense._layout.reshape(*shape))

    def view(self, dtype):
        return self._view(self._layout.view(dtype))

    def astype(self, dtype, order="K", copy=True):
        if not copy and self.dtype == dtype and (order == "K" or self.flags.c_contiguous):
            return self
        result = empty(self.shape, dtype)
        _copy(result, self)
        return result

    def copy(self):
        return self.astype(self.dtype)

    def fill(self, value):
        self[...] = np.array(value, self.dtype)

    def set(self, host):
        self[...] = host

    def get(self):
        host = np.empty(self.shape, self.dtype)
        if self.size:
            with Device(self.device.id):
                dense = ascontiguousarray(self)
                _check(api.cuMemcpyDtoHAsync(host.ctypes.data, dense.data.ptr, host.nbytes, get_current_stream().ptr))
        return host

    @property
    def __cuda_array_interface__(self):
        return {
            "version": 3,
            "shape": self.shape,
            "typestr": self.dtype.str,
            "data": (self.data.ptr, False),
            "strides": None if self.flags.c_contiguous else self.strides,
            "stream": get_current_stream().ptr or _LEGACY,
        }

    def __dlpack_device__(self):
        return (2, self.device.id)

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        """Orders the consumer's stream after the current one. A view serves as the capsule."""
        if stream != -1:
            with Device(self.device.id):
                _check(api.cuStreamWaitEvent(stream or _LEGACY, get_current_stream().record().ptr, 0))
        return self[...]


def _copy(target, source):
    if not target.size:
        return
    same = target.dtype == source.dtype
    codes = [np.dtype(f"u{array.itemsize}").char if same else array.dtype.char for array in (target, source)]
    if not set(codes) <= set("?bBhHiIlLqQefd"):
        raise NotImplementedError(f"The stand-in cannot convert {source.dtype} to {target.dtype}.")
    axes = np.array([target.shape, target.strides, source.strides], np.int64).T.copy()
    pointer, (to_type, from_type) = ctypes.c_void_p, map(ord, codes)
    with Device():
        arguments = pointer(target.data.ptr), to_type, pointer(source.data.ptr), from_type, pointer(axes.ctypes.data)
        _check((_library.emulator_copy_strided(*arguments, target.ndim, pointer(get_current_stream().ptr)),))


def empty(shape, dtype=float):
    shape = (shape,) if isinstance(shape, int) else tuple(shape)
    allocation = _Allocation(int(np.prod(shape, dtype=object)) * np.dtype(dtype).itemsize)
    return ndarray(_layout(allocation.address, shape, dtype), allocation, _current_device())


def zeros(shape, dtype=float):
    return asarray(np.zeros(shape, dtype))


def asarray(value, dtype=None):
    if not isinstance(value, ndarray):
        value = _from_interface(value) if hasattr(value, "__cuda_array_interface__") else _upload(value)
    return value.astype(dtype or value.dtype, copy=value.device.id != _current_device())


def _upload(value):
    host = np.asarray(value)
    host = host.astype(host.dtype.newbyteorder("="), order="C")
    array = empty(host.shape, host.dtype)
    if host.size:
        with Device():
            _check(api.cuMemcpyHtoDAsync(array.data.ptr, host.ctypes.data, host.nbytes, get_current_stream().ptr))
    return array


def _from_interface(value):
    interface = value.__cuda_array_interface__
    if np.dtype(interface["typestr"]).byteorder == ">":
        raise ValueError("CuPy does not support the big-endian byte-order")
    address, index = interface["data"][0], _current_device()
    with Device():
        if address:
            index = _check(
                api.cuPointerGetAttribute(api.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address)
            )
        if interface.get("stream") is not None:
            _check(api.cuStreamSynchronize(interface["stream"]))
    return ndarray(_layout(address, interface["shape"], interface["typestr"], interface.get("strides")), value, index)


def from_dlpack(value):
    with Device(value.__dlpack_device__()[1]):
        return value.__dlpack__(stream=get_current_stream().ptr or _LEGACY, max_version=(1, 0), copy=None)


def get_default_memory_pool():
    """Arrays are freed at once here, so it is always empty."""
    return SimpleNamespace(total_bytes=lambda: 0, free_all_blocks=lambda: None)


def asnumpy(value):
    return value.get() if isinstance(value, ndarray) else np.asarray(value)


def ascontiguousarray(array):
    return array.astype(array.dtype, order="C", copy=False)


def broadcast_to(array, shape):
    return array._view(np.broadcast_to(array._layout, shape))


cuda = SimpleNamespace(
    Device=Device,
    Event=Event,
    Stream=Stream,
    get_current_stream=get_current_stream,
    memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
)
