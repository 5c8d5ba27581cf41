"""Lowered graphs on disk, so that a GPU's next load of a model skips reading and rewriting it.

An entry is found by the content of the model's file, and lists the content of every other file that was read.
"""

import functools
import hashlib
import importlib.metadata
import importlib.resources
import json
import os
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from gpurt.build import custom_ops, storing
from gpurt.build.settings import Settings
from gpurt.build.stages import Lowered, ModelFiles, Stored
from gpurt.device.cache import DiskCache
from gpurt.frontends.formats import FileState, file_state, noting_files
from gpurt.support import environment
from gpurt.support.errors import Error

LEAST_BYTES = 1 << 20  # A smaller model is quick anyway.
_MOST_BYTES = 4 << 30


class GraphCache:
    """For one load. Like the other caches, it is passed over whenever it cannot be used."""

    def __init__(self, files: ModelFiles, settings: Settings) -> None:
        self._cache, self._folder = DiskCache.for_user("graphs", _MOST_BYTES), files.program.parent
        self._files: dict[Path, FileState] = {}
        self._program, self._key = files.program, ""
        if not _is_cacheable(settings):
            return
        choices = [settings.precision_used, settings.fuses, sorted(settings.fp32_ops), sorted(settings.fp32_layers)]
        parameters = files.parameters and os.path.abspath(files.parameters)
        with suppress(OSError):
            self._files[files.program] = file_state(files.program)
            # Paddle's parameters are found by name, so a new file may take the place of the one that was read.
            rivals = sorted(name for name in os.listdir(self._folder) if "param" in name.lower())
            program = [files.program.name, _digest(files.program)]
            self._key = json.dumps([_code_version(), choices, program, parameters, rivals])

    def find(self) -> Stored | None:
        if not self._key or (path := self._cache.path(self._key)) is None:
            return None
        with suppress(Error, OSError, LookupError, TypeError):
            stored, entry = storing.read(path)
            files = entry["files"].items()
            if entry["key"] == self._key and all(_digest(self._folder / name) == digest for name, digest in files):
                with suppress(OSError):
                    os.utime(path)  # Trimming goes by last use.
                return stored
        return None

    def noting_files(self) -> AbstractContextManager[None]:
        """The model that `keep` gets must be read inside this."""
        return noting_files(self._files)

    def keep(self, lowered: Lowered) -> None:
        total = sum(state.size for state in self._files.values())
        if not self._key or not LEAST_BYTES <= total <= _MOST_BYTES or (path := self._cache.path(self._key)) is None:
            return
        with suppress(Error, OSError, ValueError):
            files = {
                os.path.relpath(file, self._folder): _digest(file) for file in self._files if file != self._program
            }
            if any(file_state(file) != state for file, state in self._files.items()):
                return  # One was written to meanwhile, so its digest may not be of what was read.
            path.parent.mkdir(parents=True, exist_ok=True)
            storing.write(path, lowered, {"key": self._key, "files": files})
            self._cache.trim(has_grown=True)


def _is_cacheable(settings: Settings) -> bool:
    is_for_kernels = settings.gpu is not None and settings.backend == "native" and settings.calibration is None
    # A user's op may have been folded into the weights, and its code is in no key.
    return is_for_kernels and not custom_ops.op_types() and environment.caches_graphs()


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
