"""A verdict in the cache. It holds for one kind of GPU, one driver and compiler, and one text of the kernels."""

import functools
import hashlib
import importlib.resources
import json
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import IO

from gpurt.build.self_check.verdict import Verdict
from gpurt.device import Device, compiler, driver
from gpurt.device.cache import DiskCache
from gpurt.support.notices import say_once

_VERSION = 1
_LOCK_PATIENCE_SECONDS = 300  # Its holder may have been suspended.


class Record:
    def __init__(self, gpu: Device) -> None:
        kind = [gpu.name, gpu.capability, gpu.multiprocessors, gpu.max_shared_bytes]
        self._key = json.dumps([_VERSION, kind, _driver_version(), compiler.version(), _source_digest()])
        self._cache = DiskCache.for_user("self-check")
        self._path = self._cache.path(self._key)
        self.cache_folder = self._path and self._path.parents[1]

    def read(self) -> Verdict | None:
        content = self._cache.read(self._key)
        return None if content is None else Verdict(**json.loads(content))

    def write(self, verdict: Verdict) -> None:
        self._cache.write(self._key, json.dumps(asdict(verdict)).encode())
        self._cache.trim()
        if self.read() != verdict:
            say_once(
                f"gpurt cannot write to its cache ({self.cache_folder or 'there is no home folder'}), so each process "
                "repeats the self-check. Set GPURT_CACHE_DIR to a folder that it can write, or run `gpurt doctor` "
                "once on this kind of GPU before the cache is made read-only."
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Where no lock can be had, each process checks for itself."""
        with ExitStack() as stack:
            if self._path is not None:
                with suppress(OSError):
                    self._path.parent.mkdir(parents=True, exist_ok=True)
                    _lock(stack.enter_context(self._path.with_suffix(".lock").open("a")), stack)
            yield


def _lock(file: IO[str], stack: ExitStack) -> None:
    """The system lets go of such a lock when its holder dies."""
    if sys.platform == "win32":
        return
    import fcntl

    deadline = time.monotonic() + _LOCK_PATIENCE_SECONDS
    while time.monotonic() < deadline:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(0.05)
        else:
            stack.callback(fcntl.flock, file, fcntl.LOCK_UN)  # Closing would not do, if the process has forked since.
            return


def _driver_version() -> list[object]:
    """CUDA's number stays the same from one build of a driver to the next, so Linux's own line is added."""
    with suppress(OSError):
        return [driver.installed_version(), Path("/proc/driver/nvidia/version").read_text().partition("\n")[0]]
    return [driver.installed_version()]


@functools.cache
def _source_digest() -> str:
    """Of the kernels, all that launches them, and the trials."""
    digest = hashlib.sha256()
    for package in ("gpurt.kernels_cuda", "gpurt.runtime", "gpurt.device", __package__):
        for path in sorted(Path(str(importlib.resources.files(package))).rglob("*")):
            if path.suffix in (".cu", ".cuh", ".py"):
                digest.update(path.read_bytes())
    return digest.hexdigest()
