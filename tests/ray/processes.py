"""Runs what starts Ray in processes of its own, apart from any other Ray on the machine."""

import contextlib
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]
_NOT_PASSED = ("RAY_", "CUDA_VISIBLE_DEVICES", "PYTHONDONTWRITEBYTECODE")  # Many workers import the same files.


@contextlib.contextmanager
def private_ray():
    """The environment for it. The folder is short, as the paths of Ray's sockets must fit in 107 bytes."""
    with tempfile.TemporaryDirectory(prefix="r", dir="/tmp", ignore_cleanup_errors=True) as folder:
        yield {name: value for name, value in os.environ.items() if not name.startswith(_NOT_PASSED)} | {
            "HOME": folder,  # For Ray's token.
            "RAY_TMPDIR": folder,
            "PYTHONPATH": str(ROOT),
            "RAY_memory_monitor_refresh_ms": "0",  # Other tests' use of memory must not get workers killed.
            "RAY_raylet_start_wait_time_s": "300",
            "RAY_worker_register_timeout_seconds": "300",
            "RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": "300",
            "RAY_SERVE_PROXY_HEALTH_CHECK_TIMEOUT_S": "300",
            "RAY_SERVE_CONTROL_LOOP_INTERVAL_S": "0.5",
            "RAY_enable_worker_prestart": "0",
            "RAY_worker_niceness": "0",  # Otherwise other tests starve the workers.
        }


def wait_for(condition, seconds=400):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.2)
    return found


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@contextlib.contextmanager
def running(arguments, log, **options):
    """Python with those arguments. Whatever is left of it and its children is killed at the end."""
    with log.open("w") as file:
        process = psutil.Popen([sys.executable, *arguments], stdout=file, stderr=subprocess.STDOUT, **options)
    try:
        yield process
    finally:
        for each in [*process.children(recursive=True), process] if is_alive(process) else []:
            with contextlib.suppress(psutil.NoSuchProcess):
                each.kill()
        process.wait()
        print(log.read_text())


@contextlib.contextmanager
def server(arguments, log, **options):
    """The process of `gpurt serve`, and its port."""
    with running(["-m", "gpurt", "serve", *arguments, "--port", "0", "--device", "cpu"], log, **options) as process:
        wait_for(lambda: "replica(s) on" in log.read_text() or not is_alive(process))
        yield process, int(re.search(r"Serving http://127.0.0.1:(\d+)/", log.read_text())[1])
