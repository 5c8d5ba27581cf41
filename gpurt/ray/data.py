"""The Ray Data stage."""

import logging
import os
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gpurt.frontends.locate import locate
from gpurt.ray import cluster
from gpurt.ray.shipping import Shipment
from gpurt.support.errors import Error
from gpurt.tools.serving.columns import Columns
from gpurt.tools.serving.limits import as_count
from gpurt.tools.serving.runner import Recipe, Runner

if TYPE_CHECKING:
    from ray.data import Dataset


def predict(
    dataset: "Dataset",
    model: str | os.PathLike[str],
    *,
    inputs: Mapping[str, str] | None = None,
    outputs: Mapping[str, str] | None = None,
    batch_size: int = 32,
    workers: int | None = None,
    pad: Mapping[str, float] | Collection[str] | None = None,
    buckets: Sequence[int] | None = None,
    pad_axis: int | None = None,
    **options: Any,
) -> "Dataset":
    """Adds a model's outputs to a dataset as columns. Like Ray Data's own stages, it runs when the result is read.

    Args:
        dataset: Each row is one example, without a batch axis. Rows may differ in size.
        model: As for `gpurt.load`. Only this process needs to be able to read it.
        inputs: The column for each input that has no column of its own name.
        outputs: The new column for each output to keep. By default all are kept, under their own names.
        batch_size: The rows that a worker takes at once. Those of one size run as a batch.
        workers: By default one for each GPU, or else up to one for each CPU but one.
        pad: The inputs to pad with zeros, or a dict of the value to pad each with.
        buckets: The lengths to pad to.
        pad_axis: The axis to pad, for inputs that have several open ones.
        options: Those of `gpurt.load`.
    """
    import ray.data

    if not isinstance(dataset, ray.data.Dataset):
        raise Error(f"Expected a ray.data.Dataset, but found a {type(dataset).__name__}. See ray.data.from_items.")
    batch_size = as_count("batch_size", batch_size)
    if workers is not None:
        workers = as_count("workers", workers)
    path = locate(model)
    recipe = Recipe.of(path, options, pad, buckets, pad_axis)
    columns = Columns(recipe, inputs, outputs)
    if (schema := dataset.schema(fetch_if_missing=False)) is not None and schema.names:
        columns.check(schema.names)
    if recipe.outline.why_unbatched:
        logging.getLogger("gpurt").warning("gpurt runs rows singly, because %s.", recipe.outline.why_unbatched)
    cluster.init()
    gpus, cpus = cluster.resources()
    spare = int(cpus) - 1  # With every CPU held by a worker, nothing could read the data.
    placement = cluster.place(recipe.options["device"], workers, gpus, spare)
    most = placement.workers if workers or placement.num_gpus else max(spare, 1)
    stage: Any = Predict  # Ray's annotation does not allow for a constructor.
    return dataset.map_batches(
        stage,
        fn_constructor_args=(Shipment.of(path), placement.on_its_device(recipe), columns),
        batch_size=batch_size,
        batch_format="pyarrow",
        compute=ray.data.ActorPoolStrategy(min_size=workers or 1, max_size=most, initial_size=placement.workers),
        num_gpus=placement.num_gpus,
        num_cpus=placement.num_cpus,
    )


class Predict:
    """It works on Arrow tables, so that other columns keep their types and nulls."""

    def __init__(self, shipment: Shipment, recipe: Recipe, columns: Columns) -> None:
        self._runner, self._columns = Runner(shipment.load(recipe.options), recipe), columns
        if warning := self._runner.padding_warning():
            logging.getLogger("gpurt").warning(warning)

    def __call__(self, table: Any) -> Any:
        from ray.data.block import BlockAccessor

        if not table.num_rows:
            return table
        self._columns.check(table.column_names)
        for name in self._columns.read:
            if table[name].null_count:
                raise Error(f"The column {name!r} has a null. Filter such rows out first.")
        cells: Any = BlockAccessor.for_block(table).to_numpy(self._columns.read)
        computed = {name: _column(each) for name, each in self._columns.compute(self._runner, cells).items()}
        added = BlockAccessor.for_block(BlockAccessor.batch_to_block(computed)).to_arrow()
        for name in computed:
            table = table.append_column(name, added[name])
        return table


def _column(cells: list[np.ndarray]) -> np.ndarray:
    if cells[0].dtype.kind == "V":  # Arrow has no bfloat16, nor smaller floats.
        cells = [cell.astype(np.float32) for cell in cells]
    if len({cell.shape for cell in cells}) == 1:
        return np.stack(cells)
    return np.fromiter(cells, object, len(cells))
