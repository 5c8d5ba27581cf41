"""Replaces a file only with a complete new one, so that a reader sees the old or the new and never a part."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .errors import Error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives the path to write. Files written beside it, such as NAME.data, move with it, and before it."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".gpurt-") as scratch:
        yield Path(scratch, path.name)
        for draft in sorted(Path(scratch).iterdir(), reverse=True):
            target = path.with_name(draft.name)
            with suppress(FileNotFoundError):
                shutil.copymode(target, draft)
            draft.replace(target)


def write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as draft:
        draft.write_bytes(content)


@contextmanager
def draft_of(destination: Path, example_name: str) -> Iterator[Path]:
    """As `replacing`, for a file that the user named. It follows links, and its errors say what to do."""
    path = Path(os.path.realpath(destination))
    if path.exists() and not path.is_file():
        raise Error(f"Expected a file to write, but {destination} is not one. Give a name such as {example_name}.")
    try:
        with replacing(path) as draft:
            yield draft
    except OSError as error:
        raise Error(f"Cannot write {destination}: {error.strerror or error}. Choose another path.") from error
