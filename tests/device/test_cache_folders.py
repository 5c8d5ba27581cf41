"""Both caches in folders that the system itself refuses, and in one that several processes use at once."""

import contextlib
import multiprocessing
import os
import signal
import tempfile
from pathlib import Path

import pytest

from gpurt.device.cache import DiskCache
from gpurt.support.files import replacing
from gpurt.trt.cache import EngineFolder, UserCache

resource = pytest.importorskip("resource")
pytestmark = pytest.mark.parametrize("kind", [UserCache, EngineFolder])
NOBODY = 65534


@pytest.fixture
def folder():
    with tempfile.TemporaryDirectory() as name:  # Another user cannot enter pytest's own folders.
        yield Path(name)


@contextlib.contextmanager
def without_rights(folder, mode):
    """Permissions do not hold for root."""
    user = os.geteuid()
    folder.chmod(mode)
    os.seteuid(user or NOBODY)
    try:
        with pytest.raises(PermissionError):
            (folder / "probe").touch()
        yield
    finally:
        os.seteuid(user)
        folder.chmod(0o700)


def test_a_read_only_folder_still_serves(kind, folder):
    kind(folder).write("old", b"kept")
    for file in folder.iterdir():
        file.chmod(0o444)
    with without_rights(folder, 0o555):
        cache = kind(folder)
        cache.write("new", b"lost")
        assert (cache.read("old"), cache.read("new")) == (b"kept", None)


def test_another_users_folder(kind, folder):
    with without_rights(folder, 0):
        cache = kind(folder / "inner")
        cache.write("new", b"lost")
        assert cache.read("new") is None


def test_a_write_that_stops_half_way(kind, folder):
    cache, before = kind(folder), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, before[1]))
    try:
        cache.write("large", bytes(2 << 20))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert (cache.read("large"), list(folder.iterdir())) == (None, [])


def test_processes_that_write_trim_and_read_at_once(kind, folder):
    def work():
        cache = DiskCache(folder, max_bytes=200_000) if kind is UserCache else kind(folder)
        found = 0
        for turn in range(100):
            key, content = str(turn % 7), bytes([turn % 7]) * 50_000
            cache.write(key, content)
            if kind is UserCache:
                cache.trim()
            read = cache.read(key)
            assert read in (None, content)
            found += read is not None
        assert found

    workers = [multiprocessing.get_context("fork").Process(target=work) for _ in range(3)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0, 0, 0]


def test_what_a_killed_writer_left_goes_and_a_live_writers_draft_stays(kind, folder):
    def die_while_writing():
        with replacing(folder / "lost") as draft:
            draft.write_bytes(bytes(1000))
            os.kill(os.getpid(), signal.SIGKILL)

    (writer := multiprocessing.get_context("fork").Process(target=die_while_writing)).start()
    writer.join()
    (left,) = folder.iterdir()
    with replacing(folder / "slow") as draft:
        draft.write_bytes(b"whole")
        kind(folder).write("new", b"entry")
    assert not left.exists()
    assert (folder / "slow").read_bytes() == b"whole"


def test_a_home_folder_is_expanded(kind, folder, monkeypatch):
    monkeypatch.setenv("HOME", str(folder)), monkeypatch.setenv("GPURT_CACHE_DIR", "~/x")
    (UserCache.for_user("engines") if kind is UserCache else kind(Path("~/x/engines"))).write("new", b"entry")
    assert len(list((folder / "x/engines").iterdir())) == 1
