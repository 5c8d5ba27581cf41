"""Replaces a file only with a complete new one, so that a reader sees the old or the new and never a part."""

import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from .errors import Error

_DRAFTS = ".gpurt-"
_LONGEST_WRITE_SECONDS = 3600


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives the path to write. Files written beside it, such as NAME.data, move with it, and before it."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=_DRAFTS) as scratch, _locking(scratch):
        yield Path(scratch, path.name)
        for draft in sorted(Path(scratch).iterdir(), reverse=True):
            target = path.with_name(draft.name)
            copy_attributes(target if target.exists() else path, draft)
            draft.replace(target)


def copy_attributes(old: Path, new: Path) -> None:
    """If `old` exists, its owner, mode and access lists, as far as this user and the file system allow."""
    if sys.platform != "win32":
        with suppress(OSError):
            os.chown(new, -1, old.stat().st_gid)
            os.chown(new, old.stat().st_uid, -1)
    with suppress(FileNotFoundError, PermissionError):
        shutil.copystat(old, new)
        os.utime(new)


@contextmanager
def _locking(folder: str | Path) -> Iterator[bool]:
    """Says whether it got the lock, which the system gives up when a process dies."""
    with ExitStack() as stack:
        is_locked = False
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):
                stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                is_locked = True
        yield is_locked


def sweep_drafts(folder: Path) -> int:
    """Removes what writers left behind when they died, and gives the bytes of the drafts that remain."""
    remaining = 0
    for scratch in folder.glob(f"{_DRAFTS}*"):
        with suppress(OSError):
            is_old = time.time() - scratch.stat().st_mtime > _LONGEST_WRITE_SECONDS
            if is_old or any(scratch.iterdir()):  # The writer of an empty one may be about to lock it.
                with _locking(scratch) as is_abandoned:
                    if is_abandoned or is_old:
                        shutil.rmtree(scratch, ignore_errors=True)
            remaining += sum(draft.stat().st_size for draft in scratch.iterdir())
    return remaining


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
