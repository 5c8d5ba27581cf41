"""The parent's end of the process that runs the trials. A trap spoils a CUDA context for good, and a hang never ends.

It is a new interpreter, not one of `multiprocessing`'s, which would run the user's script again.
"""

import json
import os
import queue
import subprocess
import sys
import threading
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from gpurt.support.fast_paths import FastPath

MARK = "gpurt self-check: "  # Starts each of the child's messages. Libraries print on the same pipe.
PREPARING_SECONDS = 300.0  # For imports and compiling, on a slow machine.
TRIAL_SECONDS = 15.0  # A trial takes a fraction of a second, unless others are using the GPU.


class CannotCheckError(Exception):
    """The fault is not a kernel's."""


@dataclass(frozen=True)
class Failure:
    trial: str
    family: str
    reason: str


class Worker:
    """It starts its process at need, and again after a fault has ended that."""

    def __init__(self, gpu_index: int, cache_folder: Path | None) -> None:
        self._command = [sys.executable, "-P", "-m", "gpurt.build.self_check.child", str(gpu_index)]
        # The user's switches for profilers and experiments are not under test.
        self._environment = {name: value for name, value in os.environ.items() if not name.startswith("GPURT_")}
        self._environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))  # As a notebook has set it.
        if cache_folder is not None:
            self._environment["GPURT_CACHE_DIR"] = str(cache_folder)
        self._process: subprocess.Popen[str] | None = None
        self._lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop()

    def first_failure(
        self, paths: Collection[FastPath], failed_families: Collection[str], trial: str | None = None
    ) -> Failure | None:
        """Runs one trial, or all, with just these paths on."""
        process = self._process or self._start()
        assert process.stdin is not None
        request = {"paths": [path.value for path in paths], "failed_families": list(failed_families), "only": trial}
        with suppress(OSError, ValueError):  # If it has died, the pipe is broken or closed, and its output says why.
            print(json.dumps(request), file=process.stdin, flush=True)
        running = None
        while (message := self._receive(process, TRIAL_SECONDS if running else PREPARING_SECONDS))["is"] == "running":
            running = message
        if message["is"] == "done":
            return None
        if message["is"] != "wrong":
            self._stop()
        if running is None or message["is"] == "obstacle":
            raise CannotCheckError(f"its process {message['fault']}")
        name = running["trial"]
        return Failure(name, running["family"], f"the self-check's {name} {message['fault']}")

    def _receive(self, process: subprocess.Popen[str], seconds: float) -> dict[str, Any]:
        last_words = ""
        try:
            while (line := self._lines.get(timeout=seconds)) is not None:
                if MARK in line:
                    return json.loads(line.partition(MARK)[2])
                last_words = line.strip() or last_words
            status = process.wait(seconds)
        except (queue.Empty, subprocess.TimeoutExpired):
            return {"is": "hung", "fault": f"did not finish in {seconds:g} s"}
        return {"is": "crashed", "fault": f"crashed with exit status {status}" + f" ({last_words})" * bool(last_words)}

    def _start(self) -> subprocess.Popen[str]:
        if getattr(sys, "frozen", False) or not sys.executable:
            raise CannotCheckError("this program has no Python interpreter to start")
        try:
            self._process = subprocess.Popen(
                self._command,
                env=self._environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
                start_new_session=True,  # Or the user's Ctrl-C would look like a kernel's crash.
            )
        except OSError as error:
            raise CannotCheckError(f"its process did not start ({error})") from error
        self._lines = queue.SimpleQueue()
        threading.Thread(target=_relay, args=(self._process, self._lines), daemon=True).start()
        return self._process

    def _stop(self) -> None:
        """It does not wait, since the driver takes its time over a context."""
        if self._process is not None:
            self._process.kill()
            self._process = None


def _relay(process: subprocess.Popen[str], lines: queue.SimpleQueue[str | None]) -> None:
    with suppress(OSError), process:  # Leaving closes the pipes, and collects the exit status.
        for line in process.stdout or ():
            lines.put(line)
    lines.put(None)
