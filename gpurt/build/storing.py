"""A lowered model as a file, weights included, for pickles.

The file is a saved layer. Its property "lowered" holds what the graph alone does not say, and that record's version.
"""

import tempfile
from pathlib import Path

import numpy as np

from gpurt.build.stages import Lowered, Stored
from gpurt.frontends import layer_file
from gpurt.support.errors import Error
from gpurt.support.specs import Spec

VERSION = 1
_FUNCTION = "forward"


def _write(path: Path, lowered: Lowered) -> None:
    inputs, outputs = (list(map(_as_json, specs)) for specs in (lowered.inputs, lowered.outputs))
    record = {"version": VERSION, "inputs": inputs, "outputs": outputs, "metadata": dict(lowered.model.metadata_props)}
    layer_file.write(path, {_FUNCTION: (lowered.graph, list(lowered.outputs))}, {"lowered": record})


def _read(path: Path) -> Stored:
    saved = layer_file.read(path)
    record = saved.properties["lowered"]
    if record["version"] != VERSION:
        raise Error("Another version of gpurt pickled this model. Load its file again, or save it with gpurt.jit.save.")
    inputs, outputs = (tuple(map(_as_spec, record[side])) for side in ("inputs", "outputs"))
    model = saved.functions[_FUNCTION].take()
    model.metadata_props.update(record.get("metadata", {}))
    return Stored(model, inputs, outputs)


def to_bytes(lowered: Lowered) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        _write(path := Path(folder, "model"), lowered)
        return path.read_bytes()


def from_bytes(content: bytes) -> Stored:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "model")).write_bytes(content)
        return _read(path)


def _as_json(spec: Spec) -> list[object]:
    return [spec.name, None if spec.dtype is None else spec.dtype.name, spec.shape]


def _as_spec(fields: list) -> Spec:
    name, dtype, shape = fields
    return Spec(name, None if dtype is None else np.dtype(dtype), None if shape is None else tuple(shape))
