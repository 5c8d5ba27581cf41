"""`IOBinding`: inputs and outputs in memory of the application's choosing."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from gpurt.device import Device
from gpurt.onnxruntime import errors, memory
from gpurt.onnxruntime.element_types import numpy_type
from gpurt.onnxruntime.values import OrtValue

if TYPE_CHECKING:
    from gpurt.onnxruntime.session import InferenceSession


@dataclass
class _Output:
    gpu: Device | None
    value: OrtValue
    is_preallocated: bool


class IOBinding:
    """What `InferenceSession.run_with_iobinding` reads and writes."""

    def __init__(self, session: "InferenceSession") -> None:
        self._session = session
        self._inputs: dict[str, Any] = {}
        self._outputs: dict[str, _Output] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        self._inputs[_known(name, self._session._feedable)] = arr_on_cpu

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        gpu = memory.device_named(device_type, device_id)
        self.bind_ortvalue_input(name, OrtValue(memory.at_address(buffer_ptr, shape, numpy_type(element_type), gpu)))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[_known(name, self._session._feedable)] = _checked(ortvalue)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """With no buffer, each run makes a new array on that device."""
        gpu = memory.device_named(device_type, device_id)
        if buffer_ptr is None:
            self._outputs[_known(name, self._session._output_names)] = _Output(gpu, OrtValue(None), False)
        elif element_type is None or shape is None:
            raise errors.ValueError("An output's buffer needs `element_type` and `shape` too.")
        else:
            self.bind_ortvalue_output(
                name, OrtValue(memory.at_address(buffer_ptr, shape, numpy_type(element_type), gpu))
            )

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        gpu = memory.home_of(_checked(ortvalue)._tensor())
        self._outputs[_known(name, self._session._output_names)] = _Output(gpu, ortvalue, True)

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were bound."""
        return [output.value for output in self._outputs.values()]

    def copy_outputs_to_cpu(self) -> list[Any]:
        if not all(value.has_value() for value in self.get_outputs()):
            raise errors.RuntimeError("Some outputs have no value yet. Call run_with_iobinding first.")
        return [
            memory.moved(each.value._array, None) if each.gpu else each.value._array.copy()
            for each in self._outputs.values()
        ]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()

    def synchronize_inputs(self) -> None:
        self._session._wait()

    def synchronize_outputs(self) -> None:
        self._session._wait()

    def _deliver(self, results: Sequence[Any]) -> None:
        pairs = list(zip(self._outputs.items(), results, strict=True))
        for (name, output), result in pairs:
            buffer = output.value._array
            if output.is_preallocated and (buffer.shape, buffer.dtype) != (result.shape, result.dtype):
                raise errors.RuntimeError(
                    f"The output {name!r} is {result.dtype} {list(result.shape)}, but its buffer is {buffer.dtype} "
                    f"{list(buffer.shape)}. Bind one that fits, or only a device."
                )
        for (_, output), result in pairs:
            if output.is_preallocated:
                memory.copy_into(output.value._array, result)
            else:
                output.value = OrtValue(memory.moved(result, output.gpu))


def _known(name: str, names: Collection[str]) -> str:
    if name not in names:
        raise errors.RuntimeError(f"Expected one of the names {list(names)}, but found {name!r}.")
    return name


def _checked(value: OrtValue) -> OrtValue:
    if not isinstance(value, OrtValue):
        raise errors.TypeError(
            f"Expected an OrtValue, found a {type(value).__name__}. Use OrtValue.ortvalue_from_numpy."
        )
    return value
