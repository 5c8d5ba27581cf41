"""A bounded folder of compiled results, shared between processes. No fault in it ever stops a run."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from ..support import environment
from ..support.files import sweep_drafts, write_atomically

_DIGEST_BYTES = 32
_SUFFIX = ".gpurt"  # Trimming deletes no file without it, whatever else the folder holds.
_chosen_folder: ContextVar[str | None] = ContextVar("cache folder", default=None)


@contextmanager
def caching_in(folder: str | None) -> Iterator[None]:
    """What this thread compiles meanwhile is cached there. None leaves the usual place."""
    token = _chosen_folder.set(folder)
    try:
        yield
    finally:
        _chosen_folder.reset(token)


class DiskCache:
    max_bytes = 1 << 30

    def __init__(self, folder: Path | None, max_bytes: int | None = None) -> None:
        self._folder, self._max_bytes = folder, max_bytes or self.max_bytes
        self._grown = False

    @classmethod
    def for_user(cls, name: str, max_bytes: int | None = None) -> "DiskCache":
        """Under GPURT_CACHE_DIR, or else the user's cache folder."""
        folder = _chosen_folder.get() or environment.cache_folder()
        return cls(Path(os.path.expanduser(folder), name) if folder else None, max_bytes)

    def path(self, key: str) -> Path | None:
        """For an entry too large to pass as bytes. Its owner checks it, and replaces it whole."""
        name = hashlib.sha256(key.encode()).hexdigest() + _SUFFIX
        return None if self._folder is None else self._folder / name

    def read(self, key: str) -> bytes | None:
        """None if the entry is absent or damaged."""
        if (path := self.path(key)) is None:
            return None
        try:
            entry = path.read_bytes()
        except OSError:
            return None
        content = entry[_DIGEST_BYTES:]
        if entry[:_DIGEST_BYTES] != _digest(key, content):
            return None
        with suppress(OSError):
            os.utime(path)  # Trimming goes by last use.
        return content

    def write(self, key: str, content: bytes) -> None:
        if (path := self.path(key)) is None:
            return
        with suppress(OSError):
            write_atomically(path, _digest(key, content) + content)
            self._grown = True

    def trim(self, *, has_grown: bool = False) -> None:
        """After writes, drops the entries that were used longest ago until the rest fit beside the drafts."""
        if self._folder is None or not (self._grown or has_grown):
            return
        entries, total = [], 0
        with suppress(OSError):
            total = sweep_drafts(self._folder)
            for path in self._folder.glob(f"*{_SUFFIX}"):
                with suppress(OSError):  # Another process may be trimming too.
                    status = path.stat()
                    entries.append((status.st_mtime_ns, status.st_size, path))
        for _, size, path in sorted(entries, reverse=True):
            total += size
            if total > self._max_bytes:
                with suppress(OSError):
                    path.unlink()


def _digest(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()
