"""Where engines are kept between processes."""

import hashlib
import logging
import os
from contextlib import suppress
from pathlib import Path

from gpurt.device.cache import DiskCache
from gpurt.support.files import sweep_drafts, write_atomically


class UserCache(DiskCache):
    """Engines hold their weights, so they get more room than kernels do."""

    max_bytes = 8 << 30

    def write(self, key: str, content: bytes) -> None:
        super().write(key, content)
        self.trim()


class EngineFolder:
    """A folder that the user chose, so nothing is trimmed from it.

    Its files are plain engines, which other tools can read. The checksum is in the name, so that one rename
    publishes both.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = Path(os.path.expanduser(folder))

    def path(self, key: str, content: bytes) -> Path:
        return self._folder / f"{key}-{hashlib.sha256(content).hexdigest()[:16]}.engine"

    def read(self, key: str) -> bytes | None:
        """None if the engine is absent or damaged."""
        try:
            paths = sorted(self._folder.glob(f"{key}-*.engine"))
        except OSError:
            return None
        for path in paths:
            with suppress(OSError):
                content = path.read_bytes()
                if path == self.path(key, content):
                    return content
                path.unlink()
        return None

    def write(self, key: str, content: bytes) -> None:
        try:
            sweep_drafts(self._folder)
            write_atomically(self.path(key, content), content)
        except OSError as error:
            logging.getLogger("gpurt").warning("An engine could not be saved, so it will be built again: %s", error)
