"""`OrtValue`, which holds a NumPy or a CuPy array."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpurt.device import is_device_array
from gpurt.onnxruntime import errors, memory
from gpurt.onnxruntime.element_types import numpy_type, onnx_type, tensor_string
from gpurt.runtime.transfers import device_of, to_numpy


class OrtValue:
    """A tensor on the host or on a GPU."""

    def __init__(self, array: Any) -> None:
        """Not for users. A sequence is a list of arrays, and an empty optional is None."""
        self._array = array

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: np.ndarray, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> "OrtValue":
        """On the CPU it shares the memory of an array in C order."""
        if not isinstance(numpy_obj, np.ndarray):
            raise errors.TypeError(f"Expected a NumPy array, but found a {type(numpy_obj).__name__}.")
        onnx_type(numpy_obj.dtype)
        return cls(memory.moved(np.require(numpy_obj, requirements="C"), memory.device_named(device_type, device_id)))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: np.ndarray, /, onnx_element_type: int) -> "OrtValue":
        """Takes the array's bytes as elements of that type, such as uint16 as bfloat16."""
        dtype = numpy_type(onnx_element_type)
        if dtype.itemsize != data.itemsize:
            raise errors.RuntimeError(f"Expected elements of {dtype.itemsize} bytes for {dtype}, found {data.dtype}.")
        return cls(np.require(data, requirements="C").view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> "OrtValue":
        return cls(memory.empty(shape, numpy_type(element_type), memory.device_named(device_type, device_id)))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> "OrtValue":
        """Shares the memory of any library's dense array."""
        if not hasattr(data, "__dlpack__"):
            raise errors.TypeError(f"Expected an array with __dlpack__, found a {type(data).__name__}. Pass the array.")
        if is_device_array(data):
            with (gpu := device_of(data)).activate():
                array = gpu.arrays.borrow(data)
        else:
            array = np.from_dlpack(data)
        if not array.flags.c_contiguous:
            raise errors.RuntimeError("Expected an array in C order, but found a strided view. Make it contiguous.")
        return cls(array)

    def data_ptr(self) -> int:
        return memory.address_of(self._tensor())

    def device_name(self) -> str:
        return "cpu" if memory.home_of(self._array) is None else "cuda"

    def shape(self) -> list[int]:
        return list(self._tensor().shape)

    def data_type(self) -> str:
        if self.is_tensor_sequence() and self._array:
            return f"seq({tensor_string(self._array[0].dtype)})"
        return tensor_string(self._tensor().dtype)

    def element_type(self) -> int:
        return onnx_type(self._tensor().dtype)

    def tensor_size_in_bytes(self) -> int:
        return self._tensor().nbytes

    def has_value(self) -> bool:
        return self._array is not None

    def is_tensor(self) -> bool:
        return self.has_value() and not self.is_tensor_sequence()

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._array, list)

    def numpy(self) -> np.ndarray:
        """A view on the CPU, and a copy from a GPU."""
        return to_numpy(self._tensor())

    def update_inplace(self, data: "np.ndarray | OrtValue") -> None:
        if not isinstance(data, np.ndarray | OrtValue):
            raise errors.TypeError(f"Expected a NumPy array or an OrtValue, but found a {type(data).__name__}.")
        source, target = data._tensor() if isinstance(data, OrtValue) else data, self._tensor()
        if (source.size, source.dtype) != (target.size, target.dtype):
            raise errors.RuntimeError(
                f"Expected {target.dtype} {list(target.shape)}, as the OrtValue holds, but found {source.dtype} "
                f"{list(source.shape)}. Make a new OrtValue."
            )
        memory.copy_into(target, source)
        memory.wait_for(memory.home_of(target))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self._tensor().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._tensor().__dlpack_device__()

    def _tensor(self) -> Any:
        if not self.is_tensor():
            raise errors.RuntimeError("This OrtValue holds no tensor. Check is_tensor() first.")
        return self._array


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: object = None) -> None:
    """Copies each value into its counterpart, on any devices."""
    if len(src) != len(dst):
        raise errors.RuntimeError(f"Expected a destination for each of {len(src)} values, but found {len(dst)}.")
    for source, target in zip(src, dst, strict=True):
        target.update_inplace(source)
