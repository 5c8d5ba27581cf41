"""Processes that get ready side by side, and are then timed one at a time. A fault in one costs only its own rows."""

import multiprocessing
import os
import pkgutil
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from bench.gpu_check.report import Report


@dataclass(frozen=True)
class Options:
    device: str
    stages: Collection[str]
    seconds: float = 0.3  # Of timing, for each runner.
    sizes: int = 200  # In a sweep.


class Link:
    """A worker's end. Its job reports through this, and leaves here what must have the machine to itself."""

    def __init__(self, options: Options, connection: Connection) -> None:
        self.options, self._connection = options, connection
        self._turns: list[tuple[str, str, Callable[[], object]]] = []

    def note(self, stage: str, text: str, is_failure: bool = False) -> None:
        self._connection.send(("note", stage, text, is_failure))

    def record(self, workload: str, precision: str, runner: str, milliseconds: float, **further: float) -> None:
        self._connection.send(("record", workload, precision, runner, {"ms": milliseconds, **further}))

    @contextmanager
    def attempting(self, stage: str, title: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            print(f"{stage}, {title}: {traceback.format_exc()}", file=sys.stderr, flush=True)
            self.note(stage, f"{title}: {type(error).__name__}: {str(error)[:1500]}", True)

    def later(self, stage: str, title: str, work: Callable[[], object]) -> None:
        self._turns.append((stage, title, work))

    def serve(self) -> None:
        while True:
            self._connection.send(("idle",))
            asked = self._connection.recv()
            for stage, title, work in self._turns:
                if stage == asked:
                    with self.attempting(stage, title):
                        work()


def _work(job: str, arguments: tuple[Any, ...], options: Options, connection: Connection, log: Path) -> None:
    os.setsid()  # So that its compilers' processes end with it.
    with log.open("a") as file:
        for descriptor in (1, 2):
            os.dup2(file.fileno(), descriptor)
    link = Link(options, connection)
    with link.attempting("set-up", " ".join(map(str, (job, *arguments)))):
        pkgutil.resolve_name(job)(link, *arguments)
    with suppress(EOFError):
        link.serve()


class Worker:
    """`job` is such as "module:function", so that only the worker imports what it needs."""

    def __init__(self, report: Report, options: Options, job: str, *arguments: Any) -> None:
        self._report, self._name = report, " ".join(map(str, (job.rpartition(":")[2], *arguments)))
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=_work, args=(job, arguments, options, theirs, report.log))
        self._process.start()
        theirs.close()
        self._is_idle, self._has_ended, self._stage = threading.Event(), False, "set-up"
        threading.Thread(target=self._listen, daemon=True).start()

    def wait(self, seconds: float) -> None:
        """It is ended if it takes longer."""
        if not self._has_ended and not self._is_idle.wait(max(seconds, 0)):
            self._report.note(self._stage, f"{self._name} ran out of time", True)
            self.end()

    def take_turn(self, stage: str, seconds: float) -> None:
        if self._has_ended:
            return
        self._stage = stage
        self._is_idle.clear()
        with suppress(OSError):
            self._connection.send(stage)
        self.wait(seconds)

    def end(self) -> None:
        self._has_ended = True
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()  # It may not have its own group yet.

    def _listen(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                kind, *details = self._connection.recv()
                if kind == "idle":
                    self._is_idle.set()
                else:
                    getattr(self._report, kind)(*details)
        if not self._has_ended:
            self._has_ended = True
            self._process.join(5)
            self._report.note(self._stage, f"{self._name} crashed with exit status {self._process.exitcode}", True)
        self._is_idle.set()
