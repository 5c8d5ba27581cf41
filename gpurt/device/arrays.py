"""Users' device arrays. This is the only module that uses CuPy, and it imports it at first need."""

import functools
import importlib
import sys
from collections.abc import Iterable, Sequence
from types import SimpleNamespace
from typing import Any

from numpy.typing import DTypeLike

from ..support.errors import Error
from . import driver
from .handles import Event

_DLPACK_CUDA, _DLPACK_CUDA_MANAGED = 2, 13


def is_device_array(value: Any) -> bool:
    """Whether `value` lives on a GPU. DLPack on the CPU, pinned or not, is a host array."""
    if hasattr(value, "__dlpack_device__"):
        return value.__dlpack_device__()[0] in (_DLPACK_CUDA, _DLPACK_CUDA_MANAGED)
    return hasattr(value, "__cuda_array_interface__")


class Arrays:
    """CuPy on one GPU. CuPy follows the current context, so these too belong inside `device.activate()`."""

    def __init__(self, index: int, context: driver.Context) -> None:
        self._index = index
        self._context = context

    @functools.cached_property
    def _cupy(self) -> Any:
        try:
            return importlib.import_module("cupy")
        except ImportError as error:
            raise driver.missing_package("CuPy") from error

    def current_stream(self) -> int:
        return self._cupy.cuda.get_current_stream().ptr

    def as_stream(self, stream: Any) -> Any:
        """A CuPy stream, to enter with `with`, for a handle or for any library's stream object."""
        if isinstance(stream, self._cupy.cuda.Stream):
            return stream
        if not hasattr(stream, "__cuda_stream__"):
            handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
            if not isinstance(handle, int):
                raise Error(f"Expected a CUDA stream or its handle, but found a {type(stream).__name__}.")
            stream = SimpleNamespace(__cuda_stream__=lambda: (0, handle), owner=stream)
        return self._cupy.cuda.Stream.from_external(stream)

    def release_unused(self) -> int:
        """Gives the blocks that CuPy keeps for reuse back to the driver, and says how many bytes they were."""
        pool = self._cupy.get_default_memory_pool()
        before = pool.total_bytes()
        pool.free_all_blocks()
        return before - pool.total_bytes()

    def empty(self, shape: Sequence[int], dtype: DTypeLike) -> Any:
        try:
            return self._cupy.empty(shape, dtype)
        except MemoryError as error:
            raise _out_of_memory(error) from error

    def address(self, array: Any) -> int:
        """Of the first element. That of a slice is aligned only to the element's size."""
        return array.data.ptr

    def owns(self, value: Any) -> bool:
        cupy = sys.modules.get("cupy")
        return cupy is not None and isinstance(value, cupy.ndarray)

    def is_ready(self, value: Any, dtype: DTypeLike | None) -> bool:
        """Whether it is CuPy's and on this GPU, and `dense` would leave it as it is."""
        is_here = self.owns(value) and value.data.device_id == self._index
        return is_here and dtype is not None and value.dtype == dtype and value.flags.c_contiguous

    def borrow(self, value: Any) -> Any:
        """A CuPy view of any device array, which work on the current stream may read."""
        if self.owns(value):
            array = value
        else:
            try:
                # DLPack hands the current stream to the producer, which orders it after its own work.
                array = self._cupy.from_dlpack(value) if hasattr(value, "__dlpack__") else self._from_interface(value)
            except (BufferError, RuntimeError, TypeError, ValueError) as error:
                raise Error(
                    f"A {type(value).__name__} on the GPU could not be shared: {error}. "
                    "Pass a plain numeric array, detached from any gradient."
                ) from error
        self._require_here(array.data.device_id)
        return array

    def give_back(self, values: Iterable[Any]) -> None:
        """After the last read of what was borrowed. The CUDA array interface bars its stream from running ahead."""
        for value in values:
            if not hasattr(value, "__dlpack__") and not self.owns(value):
                producer = getattr(value, "__cuda_array_interface__", {}).get("stream")
                if producer is not None:
                    self._order(self.current_stream(), producer)

    def dense(self, array: Any, dtype: DTypeLike) -> Any:
        """C-contiguous and of this type: the array itself, or a copy made on the current stream."""
        try:
            return array.astype(dtype, order="C", copy=False)
        except MemoryError as error:
            raise _out_of_memory(error) from error

    def _from_interface(self, value: Any) -> Any:
        interface = dict(value.__cuda_array_interface__)
        if 0 not in interface["shape"]:  # CuPy would quietly copy an array from another GPU.
            ordinal = driver.api.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
            found = driver.api.cuPointerGetAttribute(ordinal, interface["data"][0])
            self._require_here(driver.check(found, "find the GPU that holds an array"))
        producer = interface.pop("stream", None)
        if producer is not None:  # CuPy would make the host wait; an event holds only the stream.
            self._order(producer, self.current_stream())
        return self._cupy.asarray(SimpleNamespace(__cuda_array_interface__=interface, owner=value))

    def _order(self, earlier: int, later: int) -> None:
        event = Event(self._context)
        event.record(earlier)
        event.make_wait(later)

    def _require_here(self, index: int) -> None:
        if index != self._index:
            raise Error(
                f"Expected an array on cuda:{self._index}, where the model is, but found one on cuda:{index}. "
                f'Copy it there, or load the model with device="cuda:{index}".'
            )


def _out_of_memory(error: MemoryError) -> Error:
    return Error(f"The GPU has not enough free memory for an array ({error}). Use a smaller input or batch.")
