"""Pads inputs up to a few lengths, so that more of them share a batch, and trims outputs back."""

from collections.abc import Collection, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from gpurt.runtime.inputs import host_array
from gpurt.support.errors import Error
from gpurt.support.specs import Spec
from gpurt.tools.serving.limits import plain_number
from gpurt.tools.serving.outline import Arrays, Outline

BUCKETS = (16, 32, 64, 128, 256, 512)


class Padding:
    def __init__(
        self,
        outline: Outline,
        values: Mapping[str, float] | Collection[str] | None = None,
        buckets: Sequence[int] | None = None,
        axis: int | None = None,
    ) -> None:
        """`values` has what to pad each input with. A list of names stands for zeros."""
        if not values and (buckets is not None or axis is not None):
            raise Error("Buckets or an axis were given, but no input to pad. Name each with `pad` (--pad).")
        if values is not None and (isinstance(values, str) or not isinstance(values, Collection)):
            raise Error(f"Expected `pad` as a list of inputs' names, or a dict of values by name: found {values!r}.")
        buckets = BUCKETS if buckets is None else buckets
        lengths = list(map(plain_number, buckets)) if isinstance(buckets, list | tuple) or np.ndim(buckets) else []
        if not lengths or any(type(x) is not int or x < 1 for x in lengths):
            raise Error(f"Expected buckets as a list of lengths, such as {list(BUCKETS)}, but found {buckets!r}.")
        self._outline, self.buckets = outline, sorted(set(lengths))
        self.axes: dict[str, int] = {}
        self._values: dict[str, np.ndarray] = {}
        specs = {spec.name: spec for spec in outline.inputs}
        for name in values or ():
            if name not in specs:
                raise Error(f"Cannot pad {name!r}, as no input has that name. The inputs are {list(specs)}.")
            self.axes[name] = self._find_axis(specs[name], plain_number(axis))
            self._values[name] = _fill(specs[name], values[name] if isinstance(values, Mapping) else 0)
        if self.axes:
            self._check_model()

    def _find_axis(self, spec: Spec, axis: int | None) -> int:
        sizes = self._outline.input_sizes[spec.name] or ()
        choices = [index for index, size in enumerate(sizes) if index and not isinstance(size, int)]
        if not choices:
            raise Error(f"Cannot pad the input {spec}, as it has no open axis after axis 0. Leave it out.")
        if axis is None and len(choices) == 1:
            return choices[0]
        if type(axis) is int and (axis in choices or (axis < 0 and axis + len(sizes) in choices)):
            return axis % len(sizes)
        raise Error(f"The input {spec} can be padded along axes {choices}. Choose one with `pad_axis` (--pad-axis).")

    def _check_model(self) -> None:
        sizes = {name: each or () for name, each in self._outline.input_sizes.items()}
        padded = {sizes[name][axis]: name for name, axis in self.axes.items()}
        for name, each in sizes.items():
            for axis, size in enumerate(each):
                if size in padded and self.axes.get(name) != axis:
                    raise Error(f"Axis {axis} of {name!r} must be as long as {padded[size]!r}. Pad both, or neither.")
        for name, found in self._outline.output_sizes.items():
            if found is None or any(size is None for size in found):
                raise Error(
                    f"The size of the output {name!r} does not follow from those of the inputs, so padding could not "
                    "be trimmed from it. Run this model without padding."
                )

    def shape(self, name: str, shape: tuple[int, ...]) -> tuple[int, ...]:
        """An input that is empty, or longer than every bucket, stays as it is."""
        if (axis := self.axes.get(name)) is None or 0 in shape:
            return shape
        length = next((bucket for bucket in self.buckets if bucket >= shape[axis]), shape[axis])
        return (*shape[:axis], length, *shape[axis + 1 :])

    def pad(self, inputs: Arrays) -> Arrays:
        padded = dict(inputs)
        for name, value in self._values.items():
            if (shape := self.shape(name, inputs[name].shape)) != inputs[name].shape:
                padded[name] = np.full(shape, value)
                padded[name][tuple(map(slice, inputs[name].shape))] = inputs[name]
        return padded

    def trim(self, outputs: Arrays, inputs: Arrays) -> Arrays:
        """Cuts each output to the shape that `inputs`, which are not padded, would have given."""
        if not self.axes:
            return outputs
        trimmed = {}
        for name, array in outputs.items():
            shape = self._outline.output_shape(name, inputs)
            trimmed[name] = array[tuple(map(slice, shape))] if shape else array
            if trimmed[name].shape != shape:
                raise Error(f"Padding made the output {name!r} smaller. Run this model without padding.")
        return trimmed


def _fill(spec: Spec, value: Any) -> np.ndarray:
    if not isinstance(value, Real) or spec.dtype is None or spec.dtype.kind == "O":
        raise Error(f"Cannot pad the input {spec} with {value!r}. Only numbers can be padded, and with a number.")
    try:
        return host_array(spec, value)
    except Error:
        raise Error(f"Cannot pad the input {spec} with {value!r}. Choose a value that its type holds.") from None
