"""Optimised graphs on disk, so that a GPU's next load of a model skips reading and rewriting it.

An entry is found by the content of the model's file, and lists the content of every other file that was read.
"""

import functools
import hashlib
import importlib.metadata
import importlib.resources
import json
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir as ir

from gpurt.device.cache import DiskCache
from gpurt.frontends import layer_file
from gpurt.frontends.formats import FileState, file_state, noting_files
from gpurt.support.errors import Error
from gpurt.support.specs import Spec

LEAST_BYTES = 1 << 20  # A smaller model is quick anyway.
_MOST_BYTES = 4 << 30
_FUNCTION = "forward"


@dataclass(frozen=True)
class Entry:
    model: ir.Model
    inputs: tuple[Spec, ...]
    outputs: tuple[Spec, ...]


class _Folder(DiskCache):
    def __init__(self, folder: Path | None) -> None:
        super().__init__(folder, _MOST_BYTES)


class GraphCache:
    """For one load. Like the other caches, it is passed over whenever it cannot be used."""

    def __init__(self, program: Path, choices: object) -> None:
        """`choices` is all else that the graph depends on, as JSON's types."""
        self._cache, self._folder = _Folder.for_user("graphs"), program.parent
        self._files: dict[Path, FileState] = {}
        self._program, self._key = program, ""
        with suppress(OSError):
            self._files[program] = file_state(program)
            # Paddle's parameters are found by name, so a new file may take the place of the one that was read.
            rivals = sorted(name for name in os.listdir(self._folder) if "param" in name.lower())
            self._key = json.dumps([_code_version(), choices, program.name, _digest(program), rivals])

    def find(self) -> Entry | None:
        if not self._key or (path := self._cache.path(self._key)) is None:
            return None
        with suppress(Error, OSError, LookupError, TypeError):
            saved = layer_file.read(path)
            facts = saved.properties
            if facts["key"] == self._key and all(
                _digest(self._folder / name) == x for name, x in facts["files"].items()
            ):
                with suppress(OSError):
                    os.utime(path)  # Trimming goes by last use.
                inputs, outputs = (tuple(map(_as_spec, facts[side])) for side in ("inputs", "outputs"))
                return Entry(saved.functions[_FUNCTION], inputs, outputs)
        return None

    def read(self, reader: Callable[[], ir.Model]) -> ir.Model:
        with noting_files(self._files):
            return reader()

    def keep(self, graph: ir.Graph, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> None:
        """The graph must have come from `read`."""
        total = sum(state.size for state in self._files.values())
        if not self._key or not LEAST_BYTES <= total <= _MOST_BYTES or (path := self._cache.path(self._key)) is None:
            return
        with suppress(Error, OSError, ValueError):
            files = {
                os.path.relpath(file, self._folder): _digest(file) for file in self._files if file != self._program
            }
            if any(file_state(file) != state for file, state in self._files.items()):
                return  # One was written to meanwhile, so its digest may not be of what was read.
            specs = {"inputs": list(map(_as_json, inputs)), "outputs": list(map(_as_json, outputs))}
            path.parent.mkdir(parents=True, exist_ok=True)
            layer_file.write(path, {_FUNCTION: (graph, list(outputs))}, {"key": self._key, "files": files, **specs})
            self._cache.trim(has_grown=True)


def _digest(path: Path) -> str:
    if not path.is_file():  # Reading a pipe would wait for ever.
        raise FileNotFoundError(path)
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@functools.cache
def _code_version() -> str:
    """Of the source itself, since an install from a checkout changes under one version number."""
    digest = hashlib.sha256(" ".join(map(importlib.metadata.version, ("numpy", "onnx", "onnx-ir"))).encode())
    for package in ("gpurt", "gpurt.kernels_cuda"):
        for path in sorted(Path(str(importlib.resources.files(package))).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()


def _as_json(spec: Spec) -> list[object]:
    return [spec.name, None if spec.dtype is None else spec.dtype.name, spec.shape]


def _as_spec(fields: list) -> Spec:
    name, dtype, shape = fields
    return Spec(name, None if dtype is None else np.dtype(dtype), None if shape is None else tuple(shape))
