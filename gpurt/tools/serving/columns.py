"""Runs a model over a table. A row holds one example, which may be of any size."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from gpurt.graph.dims import symbols_in
from gpurt.runtime.inputs import host_array
from gpurt.support.errors import Error
from gpurt.support.specs import Spec
from gpurt.tools.serving.outline import Arrays
from gpurt.tools.serving.runner import Recipe, Runner


def _columns_for(role: str, specs: Sequence[Spec], given: Mapping[str, str] | None) -> dict[str, str]:
    names = [spec.name for spec in specs]
    if given is None:
        return {name: name for name in names}
    if not isinstance(given, Mapping) or not all(isinstance(column, str) for column in given.values()):
        raise Error(f"Expected `{role}s` as a dict from the model's names to columns, but found {given!r}.")
    if unknown := [name for name in given if name not in names]:
        raise Error(f"`{role}s` maps the model's names to columns, but {unknown[0]!r} is not among {names}.")
    return dict(given)


class Columns:
    """`inputs` and `outputs` map the model's names to columns."""

    def __init__(self, recipe: Recipe, inputs: Mapping[str, str] | None, outputs: Mapping[str, str] | None) -> None:
        self._recipe, outline = recipe, recipe.outline
        self._inputs = {spec.name: spec.name for spec in outline.inputs} | _columns_for("input", outline.inputs, inputs)
        self._outputs = _columns_for("output", outline.outputs, outputs)
        if not self._outputs or len(set(self._outputs.values())) < len(self._outputs):
            raise Error(f"Expected one or more outputs, each with a column of its own, but found {outputs!r}.")
        for spec in (*outline.inputs, *(spec for spec in outline.outputs if spec.name in self._outputs)):
            if spec.dtype is None:
                raise Error(f"A column cannot hold {spec}. Export the model with plain tensors.")
        self.read = list(dict.fromkeys(self._inputs.values()))
        self._batched = {spec.name for spec in outline.outputs if self._has_batch_axis(spec)}

    def _has_batch_axis(self, output: Spec) -> bool:
        """Decided for all rows at once: a list of detections keeps its axis even where it has one entry."""
        outline = self._recipe.outline
        if (sizes := outline.output_sizes[output.name]) and sizes[0] is not None:
            return all(symbol.index == 0 for symbol in symbols_in([sizes[0]]))
        leading = {spec.shape[0] for spec in outline.inputs if spec.shape} - {"?"}
        return output.shape is not None and bool(leading.intersection(output.shape[:1]))

    def check(self, present: Sequence[str]) -> None:
        for name, column in self._inputs.items():
            if column not in present:
                raise Error(
                    f"The input {name!r} needs the column {column!r}, but the columns are {list(present)}. "
                    f"Name another with inputs={{{name!r}: COLUMN}}."
                )
        for name, column in self._outputs.items():
            if column in present:
                raise Error(f"There is a column {column!r} already. Name another with outputs={{{name!r}: COLUMN}}.")

    def compute(self, runner: Runner, table: Mapping[str, np.ndarray]) -> dict[str, list[np.ndarray]]:
        """The new columns."""
        rows = [self._request(cells) for cells in zip(*(table[name] for name in self._inputs.values()), strict=True)]
        groups: dict[Hashable, list[int]] = {}
        for index, (inputs, gained_axis) in enumerate(rows):
            key = self._recipe.batch_key(inputs) if gained_axis else None
            groups.setdefault(index if key is None else key, []).append(index)
        results: dict[int, Arrays] = {}
        for indices in groups.values():
            for index, outputs in zip(indices, runner.run([rows[index][0] for index in indices]), strict=True):
                if isinstance(outputs, Exception):
                    raise outputs
                results[index] = outputs

        def cell(name: str, index: int) -> np.ndarray:
            array = results[index][name]
            return array[0, ...] if rows[index][1] and name in self._batched and array.shape[:1] == (1,) else array

        return {column: [cell(name, index) for index in range(len(rows))] for name, column in self._outputs.items()}

    def _request(self, cells: Sequence[object]) -> tuple[Arrays, bool]:
        """A row's inputs, and whether they were given a batch axis."""
        inputs, gained_axis = {}, False
        for spec, cell in zip(self._recipe.outline.inputs, cells, strict=True):
            if cell is None:
                raise Error(f"The column {self._inputs[spec.name]!r} has a null. Filter such rows out first.")
            array = host_array(spec, _unnested(cell))
            lacks_axis = spec.shape is None or array.ndim == len(spec.shape) - 1
            inputs[spec.name], gained_axis = array[None] if lacks_axis else array, gained_axis or lacks_axis
        self._recipe.outline.signature().check_shapes([array.shape for array in inputs.values()])
        return inputs, gained_axis


def _unnested(cell: object) -> object:
    """Arrow gives a list of lists as an array of arrays."""
    is_nested = isinstance(cell, np.ndarray) and cell.dtype == object and cell.ndim == 1
    return [_unnested(each) for each in cell] if is_nested and isinstance(cell, np.ndarray) else cell
