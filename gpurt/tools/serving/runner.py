"""Runs requests as one batch, in such a way that none can fail another."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpurt.model import Model
from gpurt.support.errors import Error
from gpurt.tools.serving.outline import Arrays, Outline, checked_options, outline_of
from gpurt.tools.serving.padding import Padding


@dataclass(frozen=True)
class Recipe:
    """All that a worker needs beside the model's files."""

    options: Mapping[str, Any]
    outline: Outline
    padding: Padding

    @classmethod
    def of(
        cls, path: Any, options: Mapping[str, Any], pad: Any = None, buckets: Any = None, pad_axis: Any = None
    ) -> "Recipe":
        checked = checked_options(options)
        outline = outline_of(path, checked)
        return cls(checked, outline, Padding(outline, pad, buckets, pad_axis))

    def batch_key(self, inputs: Arrays) -> Hashable | None:
        """Requests with equal keys can be joined. None is for one that must run alone."""
        counts = {array.shape[:1] for array in inputs.values()}
        if self.outline.why_unbatched or len(counts) != 1 or counts <= {(), (0,)}:
            return None
        return tuple(self.padding.shape(spec.name, inputs[spec.name].shape)[1:] for spec in self.outline.inputs)


def count_rows(inputs: Arrays) -> int:
    """Of a request that has a batch key."""
    return len(next(iter(inputs.values())))


class Runner:
    def __init__(self, model: Model, recipe: Recipe) -> None:
        self.model, self._recipe = model, recipe

    def work_key(self, requests: Sequence[Arrays]) -> Hashable | None:
        """Batches with equal keys take equally long. None if that cannot be told."""
        if not self._recipe.outline.has_steady_work or any(x.dtype.kind == "O" for x in requests[0].values()):
            return None
        return tuple(tuple(inputs[spec.name].shape for spec in self.model.inputs) for inputs in requests)

    def run(self, requests: Sequence[Arrays]) -> list[Arrays | Exception]:
        """The outputs of each request, or what it alone raises. Several must have one batch key."""
        try:
            return list(self._run_joined(requests))
        except Exception as error:
            if len(requests) == 1 and not self._recipe.padding.axes:
                return [error]
        if len(requests) > 1:
            half = len(requests) // 2
            return self.run(requests[:half]) + self.run(requests[half:])
        try:  # A bucket may be longer than the model allows, and an error should give the sender's own sizes.
            return [self.model.run(requests[0])]
        except Exception as error:
            return [error]

    def _run_joined(self, requests: Sequence[Arrays]) -> list[Arrays]:
        padding = self._recipe.padding
        padded = [padding.pad(inputs) for inputs in requests]
        if len(requests) == 1:
            return [padding.trim(self.model.run(padded[0]), requests[0])]
        outputs = self.model.run({name: np.concatenate([each[name] for each in padded]) for name in padded[0]})
        ends = np.cumsum([count_rows(inputs) for inputs in requests]).tolist()
        return [
            padding.trim({name: array[start:end] for name, array in outputs.items()}, inputs)
            for inputs, start, end in zip(requests, [0, *ends], ends, strict=False)
        ]

    def padding_warning(self) -> str | None:
        """Tries one made-up input with and without padding, which only a model that masks it can ignore."""
        outline, padding = self._recipe.outline, self._recipe.padding
        if not padding.axes:
            return None
        length = next((bucket * 3 // 4 for bucket in padding.buckets if bucket > 8), max(padding.buckets) - 1)
        generator, inputs = np.random.default_rng(0), {}
        for spec in outline.inputs:
            sizes = enumerate(outline.input_sizes[spec.name] or ())
            shape = [size if isinstance(size, int) else length if axis else 1 for axis, size in sizes]
            is_float = "float" in str(spec.dtype)
            inputs[spec.name] = (generator.random(shape) if is_float else np.ones(shape)).astype(spec.dtype)
        try:
            plain, (trimmed,) = self.model.run(inputs), self._run_joined([inputs])
        except Error:
            return "gpurt could not try whether padding changes this model's results. Compare some yourself."
        tolerance = 1e-3 if self.model.precision == "fp32" else 5e-2
        for name, expected in plain.items():
            if expected.dtype.kind != "O":
                a, b = expected.astype(np.float64), trimmed[name].astype(np.float64)
                if not np.allclose(a, b, 0, tolerance * np.abs(a[np.isfinite(a)]).max(initial=0), equal_nan=True):
                    return f"Padding changes the values of the output {name!r}: the model does not mask it out."
        return None
