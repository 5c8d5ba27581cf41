"""The two ways to call an exported model: `run`, and a predictor with tensors to fill and read."""

import operator
import threading
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from ...support.errors import Error
from ...support.specs import Spec
from ..inputs import Signature, host_array
from ..outputs import owned


class Program:
    """A model's code. Its weights are loaded once, and shared by all callers and threads."""

    def __init__(
        self,
        inputs: Sequence[Spec],
        shapes: Sequence[Any],
        outputs: Sequence[Spec],
        load: Callable[[], tuple[Any, ...]],
        forward: Callable[..., Sequence[Any]],
    ) -> None:
        self.inputs, self.outputs = inputs, outputs
        self.signature = Signature(inputs, shapes)
        self._load, self._forward = load, forward
        self._state: tuple[Any, ...] | None = None
        self._lock = threading.Lock()

    def load(self) -> tuple[Any, ...]:
        with self._lock:
            if self._state is None:
                self._state = self._load()
            return self._state

    def evaluate(self, values: Sequence[Any]) -> list[Any]:
        arrays = list(map(host_array, self.inputs, values))
        self.signature.check_shapes([getattr(array, "shape", None) for array in arrays])
        return owned(self._forward(*self.load(), *arrays), arrays)

    def run(self, /, *inputs: Any, **named: Any) -> Any:
        """Takes arrays by position or by name, and gives the output, or a tuple if there are several."""
        outputs = self.evaluate(self.signature.arrange(inputs, named))
        return outputs[0] if len(outputs) == 1 else tuple(outputs)


class Tensor:
    """An output of a predictor."""

    _WHEN_EMPTY = "Call predictor.run() first."

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._array: Any = None

    def name(self) -> str:
        return self._spec.name

    def shape(self) -> tuple[int, ...]:
        return np.shape(self.data())

    def data(self) -> Any:
        """Later runs leave an output's array as it is."""
        if self._array is None:
            raise Error(f"The tensor {self._spec.name!r} has no data yet. {self._WHEN_EMPTY}")
        return self._array


class InputTensor(Tensor):
    _WHEN_EMPTY = "Call its resize(shape), then fill its mutable_data()."

    def __init__(self, spec: Spec, check_shape: Callable[[tuple[int, ...]], None]) -> None:
        super().__init__(spec)
        self._check_shape = check_shape

    def resize(self, shape: Sequence[int]) -> None:
        """A new shape gives a new array of zeros. The same shape keeps the array."""
        if self._spec.dtype is None:
            raise Error(f"The input {self._spec.name!r} is not a tensor. Pass it to the package's run().")
        try:
            sizes = tuple(map(operator.index, shape))
            self._check_shape(sizes)
            if self._array is None or self._array.shape != sizes:
                self._array = np.zeros(sizes, self._spec.dtype)
        except (TypeError, ValueError, MemoryError) as error:
            raise Error(
                f"Cannot resize the input {self._spec} to {shape!r}: {error}. Give a tuple of sizes that fit in memory."
            ) from error

    def mutable_data(self) -> np.ndarray:
        """The array that the next run reads. An input of fixed shape needs no `resize`."""
        declared: Any = self._spec.shape
        if self._array is None and declared is not None and all(isinstance(size, int) for size in declared):
            self.resize(declared)
        return self.data()


class BasePredictor:
    """Holds one set of inputs and outputs, so each thread needs its own."""

    _program: ClassVar[Program]

    def __init__(self) -> None:
        specs = self._program.inputs

        def checker(index: int) -> Callable[[tuple[int, ...]], None]:
            check = self._program.signature.check_shapes
            return lambda shape: check([shape if other == index else None for other in range(len(specs))])

        self._inputs = [InputTensor(spec, checker(index)) for index, spec in enumerate(specs)]
        self._outputs = [Tensor(spec) for spec in self._program.outputs]

    def init(self) -> None:
        """Maps and checks the weights, and for a GPU compiles the kernels. Otherwise the first run does."""
        self._program.load()

    def get_input_names(self) -> list[str]:
        return [tensor.name() for tensor in self._inputs]

    def get_output_names(self) -> list[str]:
        return [tensor.name() for tensor in self._outputs]

    def get_input(self, key: int | str) -> InputTensor:
        return self._inputs[_position(key, self.get_input_names(), "input")]

    def get_output(self, key: int | str) -> Tensor:
        return self._outputs[_position(key, self.get_output_names(), "output")]

    def run(self) -> None:
        for tensor in self._outputs:  # A failed run must not leave the last one's results to be read.
            tensor._array = None
        results = self._program.evaluate([tensor.data() for tensor in self._inputs])
        for tensor, result in zip(self._outputs, results, strict=True):
            tensor._array = result


def _position(key: int | str, names: list[str], kind: str) -> int:
    if isinstance(key, str) and key in names:
        return names.index(key)
    if isinstance(key, int | np.integer) and 0 <= key < len(names):
        return int(key)
    raise Error(f"The model has no {kind} {key!r}. Give an index below {len(names)}, or one of the names {names}.")
