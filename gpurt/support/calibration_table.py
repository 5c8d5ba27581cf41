"""The ranges that calibration found, and their file. docs/reference/stored-formats.md describes the format."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpurt.support.errors import Error
from gpurt.support.files import draft_of

FORMAT, VERSION = "gpurt.calibration", 1
DEFAULT_METHOD, DEFAULT_PERCENTILE = "percentile", 99.999
_LARGEST_FLOAT32 = 3.4028234663852886e38
_REMEDY = "Make one with gpurt.calibrate, or `gpurt calibrate`."


@dataclass(frozen=True)
class LayerRange:
    low: float
    high: float
    checksum: str  # Of the layer's weights.
    means: tuple[float, ...] = ()  # Of each channel, to correct the bias with.


@dataclass(frozen=True)
class Calibration:
    """The range of each layer's input. `gpurt.calibrate` makes one, and `gpurt.load` takes it or its file."""

    method: str
    samples: int
    _layers: Mapping[str, LayerRange] = field(repr=False)

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        """The lowest and highest value that each layer's input keeps, by the name of the layer's weights."""
        return {name: (layer.low, layer.high) for name, layer in self._layers.items()}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes JSON, with a line for each layer. An existing file is replaced only by a complete new one."""
        heading = json.dumps({"format": FORMAT, "version": VERSION, "method": self.method, "samples": self.samples})
        lines = (f"  {json.dumps(name)}: {json.dumps(vars(layer))}" for name, layer in self._layers.items())
        with draft_of(_as_path(path), "table.json") as draft:
            draft.write_text(heading.removesuffix("}") + ', "layers": {\n' + ",\n".join(lines) + "\n}}\n")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Calibration":
        """Reads a file that `save` wrote, in this or an earlier version of gpurt."""
        try:
            with _as_path(path).open("rb") as file:
                start = file.read(1024)  # A model given by mistake may be huge.
                content = json.loads(start + file.read()) if b"{" in start else None
        except OSError as error:
            raise Error(f"Cannot read the calibration table {path}: {error.strerror or error}. {_REMEDY}") from error
        except (ValueError, RecursionError) as error:
            raise Error(f"{path}: expected a calibration table, found damaged JSON ({error}). {_REMEDY}") from error
        if not isinstance(content, dict) or content.get("format") != FORMAT:
            raise Error(f"{path}: expected a calibration table, found another kind of file. {_REMEDY}")
        try:
            if (version := _member(content, "version", int)) > VERSION:
                raise Error(
                    f"{path}: this gpurt reads calibration tables up to version {VERSION}, but found version "
                    f"{version}. Upgrade gpurt, or calibrate again."
                )
            layers = {name: _layer(name, entry) for name, entry in _member(content, "layers", dict).items()}
            if version < 1 or not layers:
                raise ValueError(f"it has version {version} and {len(layers)} layers")
            return cls(_member(content, "method", str), _member(content, "samples", int), layers)
        except ValueError as error:
            raise Error(f"{path}: the calibration table is damaged, as {error}. {_REMEDY}") from error


def _as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise Error(f"Expected the path of a calibration table, but found {type(path).__name__}. {_REMEDY}")
    return Path(os.path.expanduser(path))


def _member(content: Any, key: str, *kinds: type) -> Any:
    if not isinstance(content, dict) or type(content.get(key)) not in kinds:
        raise ValueError(f"{key!r} is missing or has the wrong type")
    return content[key]


def _layer(name: str, entry: Any) -> LayerRange:
    low, high = (_member(entry, key, int, float) for key in ("low", "high"))
    if not -_LARGEST_FLOAT32 <= low <= high <= _LARGEST_FLOAT32:
        raise ValueError(f"the range of {name!r} is {low} to {high}")
    means = _member(entry, "means", list) if "means" in entry else []
    if not all(type(mean) in (int, float) and abs(mean) <= _LARGEST_FLOAT32 for mean in means):
        raise ValueError(f"a mean of {name!r} is not a finite number")
    return LayerRange(float(low), float(high), _member(entry, "checksum", str), tuple(means))
