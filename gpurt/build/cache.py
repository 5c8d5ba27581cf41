"""Finished plans on disk, so that the next load of a model neither reads it, nor rewrites it, nor plans it.

A small entry, found by the content of the model's file, lists the other files that were read with it. A plan's key
has the content of those too, so models that differ only in their weights each keep a plan.
"""

import json
import logging
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from gpurt.build import custom_ops, snapshot
from gpurt.build.digests import code_digest, file_digest, spelt_out
from gpurt.build.settings import Settings
from gpurt.build.stages import Lowered, ModelFiles, Planned, Stored
from gpurt.device import compiler
from gpurt.device.cache import DiskCache
from gpurt.frontends.formats import FileState, Format, detect, file_state, map_file, noting_files
from gpurt.frontends.naming import match_name, parameter_names
from gpurt.support import environment
from gpurt.support.files import replacing, sweep_drafts
from gpurt.trt import TensorRtOptions

LEAST_BYTES = 256 << 10  # A smaller model is quick anyway.
MOST_BYTES = 4 << 30
_WRITABLE_BY_OTHERS = stat.S_IWGRP | stat.S_IWOTH


class PlanCache:
    """For one load. Like the other caches, it is passed over whenever it cannot be used."""

    def __init__(self, files: ModelFiles) -> None:
        self._cache = DiskCache.for_user("graphs", MOST_BYTES)
        self._program, self._folder = files.program.absolute(), files.program.absolute().parent
        self._has_named_parameters = bool(files.parameters)
        self._read: dict[Path, FileState] = {}
        self._digests: dict[Path, tuple[FileState, str]] = {}
        self._model_key = ""
        self.obstacle = ""  # Why no plan is kept, if none is.
        with self._trying():
            if not environment.caches_graphs():
                raise _NotCachedError("GPURT_GRAPH_CACHE is 0")
            if (code := code_digest()) is None:
                raise _NotCachedError("gpurt's files have changed since it was imported")
            is_onnx = self._program.is_file() and detect(map_file(files.program)) is Format.ONNX
            rivals = [] if is_onnx or files.parameters else _rivals(self._program)
            parameters = files.parameters and str(Path(files.parameters).absolute())
            model = [files.program.name, self._digest(self._program), parameters, rivals]
            self._model_key = json.dumps([code, model, sorted(custom_ops.op_types())])

    def find(self, settings: Settings) -> tuple[Stored, Planned] | None:
        if not self._model_key or (listed := self._cache.read(self._model_key)) is None:
            return None
        with suppress(OSError, TypeError, snapshot.SnapshotError):
            key = self._plan_key(json.loads(listed), settings)
            path = self._cache.path(key)
            assert path is not None
            with path.open("rb") as file:
                if not _is_trusted(os.fstat(file.fileno())):
                    return None
                found_key, stored, planned = snapshot.read(file)
            if found_key == key:
                with suppress(OSError):
                    os.utime(path)  # Trimming goes by last use.
                return stored, planned
        return None

    def noting_files(self) -> AbstractContextManager[None]:
        """The model that `keep` gets must be read inside this, unless `find` gave it."""
        return noting_files(self._read)

    def refuse(self, reason: str) -> None:
        self._model_key, self.obstacle = "", reason

    def keep(self, lowered: Lowered, planned: Planned) -> None:
        """Before its weights are uploaded."""
        if not self._model_key:
            return
        with self._trying():
            read = {path.absolute(): state for path, state in self._read.items()}
            read = read or {path: state for path, (state, _) in self._digests.items()}
            if not LEAST_BYTES <= sum(state.size for state in read.values()) <= MOST_BYTES:
                raise _NotCachedError(f"its files are under {LEAST_BYTES >> 10} KiB, or over {MOST_BYTES >> 30} GiB")
            names = sorted(self._name_of(path) for path in read if path != self._program)
            key = self._plan_key(names, lowered.settings)
            if any(not file_state(path) == state == self._digests[path][0] for path, state in read.items()):
                raise _NotCachedError("one of its files was written to meanwhile")
            if (path := self._cache.path(key)) is None:
                raise _NotCachedError("there is no cache folder")
            _write(path, (key, Stored(lowered.model, lowered.inputs, lowered.outputs), planned))
            self._cache.write(self._model_key, json.dumps(names).encode())
            self._cache.trim(has_grown=True)

    def _plan_key(self, names: list[str], settings: Settings) -> str:
        # A GPU, its profile and the self-check's verdict reach a plan only through the target.
        options = replace(
            settings, device=None, verdict=None, device_profile=None, threads=None, tensorrt=TensorRtOptions()
        )
        if (target := settings.target) is not None:  # A GPU that is only described has no name.
            target = replace(target, profile=replace(target.profile, gpu=""))
        files = [(name, self._digest(self._folder / name)) for name in names]
        return spelt_out([self._model_key, files, options, target, target and compiler.version()])

    def _name_of(self, path: Path) -> str:
        """A copy of the program reads the files beside it, but parameters that were named stay where they are."""
        goes_with_program = path.is_relative_to(self._folder) and not self._has_named_parameters
        return str(path.relative_to(self._folder) if goes_with_program else path)

    def _digest(self, path: Path) -> str:
        if path not in self._digests:
            self._digests[path] = file_state(path), file_digest(path)
        return self._digests[path][1]

    @contextmanager
    def _trying(self) -> Iterator[None]:
        try:
            yield
        except (_NotCachedError, OSError, TypeError, snapshot.SnapshotError) as error:
            self.obstacle = str(error)
            logging.getLogger("gpurt").debug("The plan of %s is not cached: %s.", self._program, error)


class _NotCachedError(Exception):
    pass


def _rivals(program: Path) -> list[str]:
    """The names that decide which files are a Paddle program's parameters. With no usual one, any may."""
    present = os.listdir(program.parent)
    return [found for name in parameter_names(program) if (found := match_name(name, present))] or sorted(present)


def _is_trusted(status: os.stat_result) -> bool:
    """A plan says what to launch and where to write, so only this user or root may have made it."""
    return sys.platform == "win32" or (status.st_uid in (0, os.geteuid()) and not status.st_mode & _WRITABLE_BY_OTHERS)


def _write(path: Path, entry: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    sweep_drafts(path.parent)
    path.unlink(missing_ok=True)  # Or the new file would get its permissions.
    with replacing(path) as draft:
        with draft.open("wb") as file:
            snapshot.write(file, entry)
        if (status := draft.stat()).st_size > MOST_BYTES:
            raise _NotCachedError(f"it takes over {MOST_BYTES >> 30} GiB")
        draft.chmod(status.st_mode & ~_WRITABLE_BY_OTHERS)
