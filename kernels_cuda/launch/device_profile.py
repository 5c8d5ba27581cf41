"""What `gpurt tune` measured on a kind of GPU, and its file. docs/reference/stored-formats.md describes the format."""

import functools
import json
import math
import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from gpurt.kernels_cuda.gemm.problem import GemmShape
from gpurt.support import environment
from gpurt.support.errors import Error
from gpurt.support.files import draft_of
from gpurt.support.notices import say_once

FORMAT, VERSION = "gpurt.device-profile", 1
_MOST_BYTES = 16 << 20


@dataclass(frozen=True)
class GemmTimes:
    shape: GemmShape
    rows: int
    microseconds: tuple[tuple[str, float], ...]  # By the name of the tile.


@dataclass(frozen=True)
class DeviceProfile:
    gpu: str = ""
    slower_paths: tuple[str, ...] = ()  # The fast paths that did not pay.
    gemms: tuple[GemmTimes, ...] = ()

    def with_gemms(self, newer: Iterable[GemmTimes]) -> tuple[GemmTimes, ...]:
        return tuple({(each.shape, each.rows): each for each in (*self.gemms, *newer)}.values())

    def save(self, path: Path) -> None:
        heading = json.dumps({"format": FORMAT, "version": VERSION, "gpu": self.gpu, "slower_paths": self.slower_paths})
        lines = (json.dumps(asdict(x.shape) | {"rows": x.rows, "us": dict(x.microseconds)}) for x in self.gemms)
        with draft_of(path, "profile.json") as draft:
            draft.write_text(heading.removesuffix("}") + ', "gemms": [\n' + ",\n".join(lines) + "\n]}\n")


def profile_path(gpu: str) -> Path | None:
    if (named := environment.device_profile()) or (cache := environment.cache_folder()) is None:
        return named
    return cache / "devices" / (re.sub(r"\W+", "-", gpu) + ".json")


def read_profile(path: Path) -> DeviceProfile:
    try:
        with path.open("rb") as file:
            return _parsed(file.read(_MOST_BYTES))
    except OSError as error:
        raise Error(f"Cannot read the device profile {path}: {error.strerror}. `gpurt tune` makes one.") from error
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise Error(f"{path} is no usable device profile ({error}). Delete it, and run `gpurt tune`.") from error


def profile_for(gpu: str) -> DeviceProfile:
    """A file that the user named must be right. A damaged one in the cache is only passed over."""
    path, is_named = profile_path(gpu), environment.device_profile() is not None
    try:
        profile = read_profile(path) if path is not None and (is_named or path.is_file()) else DeviceProfile(gpu)
    except (Error, OSError) as error:
        if is_named:
            raise
        say_once(str(error))
        return DeviceProfile(gpu)
    if profile.gpu == gpu:
        return profile
    say_once(f"{path} was measured on {profile.gpu}, so it is not used on {gpu}. Run `gpurt tune` here.")
    return DeviceProfile(gpu)


@functools.lru_cache(maxsize=4)
def _parsed(text: bytes) -> DeviceProfile:
    content = json.loads(text)
    if content["format"] != FORMAT or content["version"] != VERSION:
        raise ValueError(f"it is {content['format']} version {content['version']}, not {FORMAT} version {VERSION}")
    return DeviceProfile(content["gpu"], tuple(map(str, content["slower_paths"])), tuple(map(_gemm, content["gemms"])))


def _gemm(entry: dict[str, Any]) -> GemmTimes:
    if any(type(entry[field.name]) is not field.type for field in fields(GemmShape)):
        raise ValueError("a GEMM's entry has a value of the wrong type")
    shape = GemmShape(*(entry[field.name] for field in fields(GemmShape)))
    if not all(0 < each < math.inf for each in (*entry["us"].values(), entry["rows"], shape.n, shape.k, shape.taps)):
        raise ValueError("a GEMM's time or size is not a positive number")
    return GemmTimes(shape, int(entry["rows"]), tuple(entry["us"].items()))
