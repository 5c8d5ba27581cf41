"""The layers that samples showed to need float32, and their file. docs/reference/stored-formats.md has the format."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path

from gpurt.support.errors import Error
from gpurt.support.files import draft_of

FORMAT, VERSION = "gpurt.precision", 1
_MOST_BYTES = 16 << 20
_KINDS = {"precision": str, "layers": list, "tolerance": float, "error": float, "samples": int, "checksum": str}
_REMEDY = "Make one with gpurt.load(..., samples=...), or `gpurt compare --save`."


@dataclass(frozen=True)
class PrecisionChoice:
    """The `layers` that stay in float32, so that a `precision` meets a `tolerance`. Pass it as `keep_fp32`."""

    precision: str
    layers: tuple[str, ...]
    tolerance: float
    error: float  # The largest that was measured, with those layers kept.
    samples: int
    checksum: str  # Of the model's weights.

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes JSON. An existing file is replaced only by a complete new one."""
        with draft_of(_as_path(path), "precision.json") as draft:
            draft.write_text(json.dumps({"format": FORMAT, "version": VERSION, **asdict(self)}, indent=1) + "\n")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "PrecisionChoice":
        """Reads a file that `save` wrote, in this or an earlier version of gpurt."""
        try:
            with _as_path(path).open("rb") as file:
                content = json.loads(file.read(_MOST_BYTES))  # A model given by mistake may be huge.
        except OSError as error:
            raise Error(f"Cannot read the precision choice {path}: {error.strerror or error}. {_REMEDY}") from error
        except (ValueError, RecursionError) as error:
            raise Error(f"{path}: expected a precision choice, found no whole JSON ({error}). {_REMEDY}") from error
        if not isinstance(content, dict) or content.get("format") != FORMAT:
            raise Error(f"{path}: expected a precision choice, found another kind of file. {_REMEDY}")
        if (version := content.get("version")) != VERSION:
            raise Error(
                f"{path}: this gpurt reads precision choices of version {VERSION}, but found version {version!r}. "
                "Upgrade gpurt, or choose again."
            )
        for key, kind in _KINDS.items():
            value = content.get(key)
            is_right = type(value) is kind or (kind is float and type(value) is int)
            if not is_right or (isinstance(value, list) and not all(isinstance(name, str) for name in value)):
                raise Error(f"{path}: the precision choice is damaged, as {key!r} is missing or wrong. {_REMEDY}")
        content["layers"] = tuple(content["layers"])
        return cls(**{key: content[key] for key in _KINDS})


def _as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise Error(f"Expected the path of a precision choice, but found {type(path).__name__}. {_REMEDY}")
    return Path(os.path.expanduser(path))
