"""A predictor's inputs and outputs, as handles that stay valid across runs and sizes."""

import math
import operator
import sys
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpurt.device import is_device_array
from gpurt.inference.enums import NUMPY_TYPES, DataType, PlaceType, member
from gpurt.inference.memory import GpuMemory
from gpurt.inference.sharing import Ownership, Turns, in_turn
from gpurt.runtime.inputs import host_array, host_view
from gpurt.support.errors import Error
from gpurt.support.specs import Spec


def open_sizes_as_minus_one(spec: Spec) -> list[int]:
    return [size if isinstance(size, int) else -1 for size in spec.shape or ()]


class Tensor:
    """A handle from `get_input_handle` or `get_output_handle`. A view that it gives owns its memory."""

    def __init__(self, spec: Spec, memory: GpuMemory | None, turns: Turns, *, is_input: bool) -> None:
        self._spec, self._memory, self._is_input = spec, memory, is_input
        self._turns, self._ownership = turns, Ownership()
        self._is_fresh = False  # An input that no run has read yet.
        self._array: Any = None
        self._is_borrowed = False  # The array is the caller's, so it is never written to.
        self._lender: Any = None  # What the caller gave, while it is borrowed.
        self._shape: tuple[int, ...] | None = None
        self._lod: list[list[int]] = []
        # GPU memory of which no view was given out. Every size starts at its address, which captured graphs hold.
        self._reusable: Any = None

    def name(self) -> str:
        """The name in the model."""
        return self._spec.name

    @in_turn
    def shape(self) -> list[int]:
        """The present shape. Until it has one, the declared shape, with -1 for open sizes."""
        if not self._is_input:
            self._require_own()
        return open_sizes_as_minus_one(self._spec) if self._shape is None else list(self._shape)

    def type(self) -> DataType:
        """The element type."""
        for kind, dtype in NUMPY_TYPES.items():
            if self._spec.dtype is not None and dtype == self._spec.dtype:
                return kind
        raise Error(f"The tensor {self._spec} has a type that DataType lacks. Use data().dtype.")

    def place(self) -> PlaceType:
        """Where it lives. Until it has data, the predictor's device."""
        on_gpu = self._memory is not None if self._array is None else not isinstance(self._array, np.ndarray | list)
        return PlaceType.GPU if on_gpu else PlaceType.CPU

    @in_turn
    def reshape(self, shape: Sequence[int] | int) -> None:
        """Sets an input's shape. Its data is kept if the number of elements is the same, and is unset otherwise."""
        self._require_input("reshape")
        try:
            sizes = tuple(map(operator.index, [shape] if isinstance(shape, int | np.integer) else shape))
        except TypeError:
            sizes = (-1,)
        if min(sizes, default=0) < 0:
            raise Error(
                f"Expected whole sizes of 0 or more for {self.name()!r}, but found {shape!r}. Give the real shape."
            )
        self._claim(keeps_data=True)
        if self._array is not None and sizes != self._shape:
            keeps = self._array.size == math.prod(sizes) and self._array.flags.c_contiguous
            self._array = self._array.reshape(sizes) if keeps else None
        self._shape = sizes

    @in_turn
    def copy_from_cpu(self, data: Any) -> None:
        """Copies an array to the predictor's device, converting it by value. The tensor takes its shape."""
        self._require_input("copy_from_cpu")
        if is_device_array(data):
            raise Error(f"copy_from_cpu was given an array on a GPU for {self.name()!r}. Use share_external_data.")
        source = host_array(self._spec, data)
        place = PlaceType.CPU if self._memory is None or source.dtype.kind == "O" else PlaceType.GPU
        self._claim(keeps_data=False)
        self._write(source, place)

    @in_turn
    def copy_to_cpu(self) -> np.ndarray:
        """A new NumPy array with the data."""
        array = self._present()
        if self.place() is PlaceType.CPU:
            return array.copy()
        assert self._memory is not None
        return self._memory.download(array)

    @in_turn
    def share_external_data(self, data: Any) -> None:
        """Makes runs read this array, of any library, where it lies."""
        self._require_input("share_external_data")
        if not is_device_array(data):
            array = host_view(data, self.name())
            host_array(self._spec, array)  # A wrong type is better refused now than at the run.
        elif self._memory is None:
            raise Error(f"The array for {self.name()!r} is on a GPU, but the predictor is not. Call enable_use_gpu.")
        else:
            with self._memory.active():
                array = self._memory.device.arrays.borrow(data)
        self._claim(keeps_data=False)
        self._array, self._shape, self._is_borrowed = array, array.shape, True
        self._lender = data

    def share_external_data_by_ptr_name(self, name: str, shape: Sequence[int], dtype: int, place: int) -> None:
        """Raises: it needs the shared memory of one of Paddle's custom devices or processes."""
        raise Error("share_external_data_by_ptr_name needs memory that Paddle shares. Use share_external_data.")

    @in_turn
    def mutable_data(self, place: PlaceType | None = None) -> Any:
        """A writable NumPy or CuPy view that the next run reads. Data already there is kept, and moved if need be."""
        place = self.place() if place is None else member(PlaceType, place)
        if place not in ((PlaceType.CPU,) if self._memory is None else (PlaceType.CPU, PlaceType.GPU)):
            raise Error(f"The predictor has no {place.name} for {self.name()!r}. Use PlaceType.CPU, or enable_use_gpu.")
        if self._is_input:
            self._require_own()
            self._claim(keeps_data=True)
        if self._array is None and self._is_input:
            if self._shape is None:
                raise Error(f"mutable_data needs the shape of {self.name()!r}. Call reshape first.")
            self._allocate(self._shape, place)
            if self._memory is not None and place is PlaceType.GPU:
                self._memory.zero(self._present())
            else:
                self._present().fill(0)
        elif place is not self.place() or (place is PlaceType.CPU and not self._present().flags.writeable):
            self._write(self.copy_to_cpu(), place)
        return self.data()

    @in_turn
    def data(self) -> Any:
        """A NumPy or CuPy view of the tensor where it lives. The next run leaves a view of an output as it is."""
        array = self._present()
        self._reusable = None
        return array[...]

    def set_lod(self, lod: Sequence[Sequence[int]]) -> None:
        """Keeps sequence offsets with the tensor. No op that gpurt loads reads them."""
        try:
            self._lod = [list(map(operator.index, level)) for level in lod]
        except TypeError:
            raise Error(f"Expected a list of lists of offsets, such as [[0, 2, 5]], but found {lod!r}.") from None

    def lod(self) -> list[list[int]]:
        """The offsets that were set. A run sets none on its outputs."""
        return [list(level) for level in self._lod]

    def __repr__(self) -> str:
        shape = open_sizes_as_minus_one(self._spec) if self._shape is None else list(self._shape)
        return f"<gpurt.inference.Tensor {self.name()!r} {self._spec.dtype} {shape} on {self.place().name}>"

    def _require_input(self, method: str) -> None:
        if not self._is_input:
            raise Error(f"{method} is for inputs, but {self.name()!r} is an output. Use get_input_handle.")

    def _require_own(self) -> None:
        if self._ownership.was_taken():
            raise Error(
                f"Another thread has replaced this thread's data in {self.name()!r}. "
                "Give each thread its own predictor.clone(), or pass the arrays to run([...])."
            )

    def _claim(self, *, keeps_data: bool) -> None:
        """Another thread may still hold a view of the old memory, or have a run queued that reads it."""
        self._is_fresh = True
        if self._ownership.pass_to({threading.current_thread()}):
            place, kept = self.place(), self.copy_to_cpu() if keeps_data and self._array is not None else None
            self._array = self._reusable = None
            if kept is not None:
                self._write(kept, place)

    def _present(self) -> Any:
        self._require_own()
        if self._array is not None:
            return self._array
        if self._is_input:
            raise Error(f"The input {self.name()!r} is not set. Call copy_from_cpu, or reshape and then mutable_data.")
        raise Error(f"The output {self.name()!r} has no value, as no run has given one. Call run first.")

    def _hold(self, array: Any) -> None:
        """For an output."""
        self._array, self._shape = array, getattr(array, "shape", None)

    def _write(self, source: np.ndarray, place: PlaceType) -> None:
        if self._array is None or self._is_borrowed or source.shape != self._shape or place is not self.place():
            self._allocate(source.shape, place)
        if self._memory is not None and place is PlaceType.GPU:
            self._memory.upload(self._array, source)
        else:
            self._array[...] = source

    def _allocate(self, shape: tuple[int, ...], place: PlaceType) -> None:
        dtype, count = self._spec.dtype, math.prod(shape)
        if dtype is None:
            raise Error(f"{self.name()!r} is not a tensor, so a predictor cannot hold it. Use gpurt.load.")
        try:
            if count * dtype.itemsize > sys.maxsize:
                raise OverflowError
            if self._memory is None or dtype.kind == "O":
                array = np.empty(shape, dtype)
            elif place is PlaceType.CPU:
                array = self._memory.new_pinned(shape, dtype)
            else:
                if self._reusable is None or self._reusable.size < count:
                    self._reusable = self._memory.new_array(count, dtype)
                array = self._reusable[:count].reshape(shape)
        except (MemoryError, ValueError, OverflowError) as error:
            raise Error(f"There is no room for {self.name()!r} of shape {list(shape)}. Use a smaller one.") from error
        self._array, self._shape, self._is_borrowed = array, shape, False
        self._lender = None

    def _shrink(self) -> None:
        spare, self._reusable = self._reusable, None
        is_view_of_spare = spare is not None and not self._is_borrowed and self.place() is PlaceType.GPU
        if is_view_of_spare and self._array is not None and self._array.size < spare.size:
            assert self._memory is not None
            source, self._array = self._memory.download(self._array), None
            self._write(source, PlaceType.GPU)
