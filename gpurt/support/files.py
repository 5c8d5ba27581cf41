"""Replaces a file that the user named only with a complete new one."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpurt.support.errors import Error


@contextmanager
def draft_of(destination: Path, example_name: str) -> Iterator[Path]:
    """Gives the path to write. Files written beside it, such as NAME.data, move with it, and before it."""
    path = Path(os.path.realpath(destination))
    if path.exists() and not path.is_file():
        raise Error(f"Expected a file to write, but {destination} is not one. Give a name such as {example_name}.")
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".gpurt-") as scratch:
            yield Path(scratch, path.name)
            for file in sorted(Path(scratch).iterdir(), reverse=True):
                file.replace(path.with_name(file.name))
    except OSError as error:
        raise Error(f"Cannot write {destination}: {error.strerror or error}. Choose another path.") from error
