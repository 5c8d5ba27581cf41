"""Runs the checks in another process, because a mismatched CUDA library often crashes or hangs as it loads."""

import multiprocessing
import os
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Literal


@dataclass(frozen=True)
class Finding:
    """What is "absent" or "skipped" leaves gpurt usable. What "failed" is installed, or needed here, and broken."""

    status: Literal["ok", "absent", "skipped", "failed"]
    detail: str
    fix: str | None = None  # A command.


Check = tuple[Callable[[], Finding], Callable[[], str]]  # The trial, and the command that fixes it if it breaks.
PATIENCE_SECONDS = 300.0


def examine(checks: Mapping[str, Check]) -> Generator[tuple[str, Finding], None, None]:
    """After a crash, the checks that are left go on in a new process."""
    context, pending = multiprocessing.get_context("spawn"), dict(checks)
    while pending:
        receiver, sender = context.Pipe(duplex=False)
        worker = context.Process(target=_work, args=(list(pending.values()), sender))
        worker.start()
        sender.close()
        try:
            while pending and receiver.poll(PATIENCE_SECONDS):
                finding, name = receiver.recv(), next(iter(pending))
                del pending[name]
                yield name, finding
            trouble = f"gave no answer in {PATIENCE_SECONDS:.0f} s"
        except EOFError:
            worker.join()
            trouble = f"crashed the process (exit status {worker.exitcode})"
        finally:
            worker.kill()
            worker.join()
            receiver.close()
        if pending:
            name = next(iter(pending))
            yield name, Finding("failed", f"Trying it {trouble}.", pending.pop(name)[1]())


def attempt(check: Check) -> Finding:
    trial, remedy = check
    try:
        return trial()
    except Exception as error:  # Broken libraries raise anything.
        return Finding("failed", " ".join(str(error).split()) or type(error).__name__, remedy())


def _work(checks: list[Check], sender: Connection) -> None:
    os.dup2(2, 1)  # What a library prints must not get into the report.
    for check in checks:
        sender.send(attempt(check))
