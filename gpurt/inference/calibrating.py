"""Paddle's `use_calib_mode`: while there is no table, a predictor runs in float32 and gathers one."""

import hashlib
import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gpurt.frontends import Imported
from gpurt.inference.config import Choices
from gpurt.support.calibration_table import DEFAULT_METHOD, DEFAULT_PERCENTILE, Calibration
from gpurt.support.errors import Error
from gpurt.tools.calibration.observer import Observer

_log = logging.getLogger("gpurt")


class TableRecorder:
    def __init__(self, model: Imported, choices: Choices) -> None:
        self._observer = Observer(model, DEFAULT_METHOD, DEFAULT_PERCENTILE)
        self.has_layers = bool(self._observer.checksums)
        # Models may share a folder, so the name is of this one's weights.
        key = hashlib.sha256(json.dumps(self._observer.checksums, sort_keys=True).encode()).hexdigest()[:16]
        self._path = _folder(choices) / f"calibration-{key}.json"

    def saved_table(self) -> Calibration | None:
        if not self._path.exists():
            return None
        try:
            return Calibration.load(self._path)
        except Error as error:
            raise Error(f"{error} Or delete the file, and the next predictor calibrates again.") from error

    def start(self) -> None:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise Error(
                f"Cannot keep a calibration table in {self._path.parent}: {error.strerror or error}. "
                "Name a writable folder with set_optim_cache_dir."
            ) from error
        _log.warning(
            "This predictor calibrates, in float32. Run it on typical inputs and release it: it then writes %s, and "
            "later predictors run in int8.",
            self._path,
        )

    def record(self, inputs: Sequence[Any]) -> None:
        self._observer.observe(tuple(inputs))

    def write(self) -> None:
        """It runs as a finalizer, where nobody could catch an error."""
        try:
            if (table := self._observer.table()) is not None:
                table.save(self._path)
        except Error as error:
            _log.warning("The calibration table is lost. %s", error)


def _folder(choices: Choices) -> Path:
    if choices.cache_dir:
        return Path(choices.cache_dir).expanduser().absolute()
    if choices.buffers is not None or choices.model_dir.startswith("hf://"):
        raise Error("This model has no folder to keep its calibration table in. Name one with set_optim_cache_dir.")
    model = Path(choices.prog_file or choices.model_dir).expanduser().absolute()
    return (model if model.is_dir() else model.parent) / "_opt_cache"
