"""Lets a caller end a call that is under way. A call can stop between two steps, and so at each turn of a loop."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

STOP: ContextVar[Callable[[], None] | None] = ContextVar("stop", default=None)


@contextmanager
def stoppable(check: Callable[[], None]) -> Iterator[None]:
    """This thread's calls meanwhile run `check` before each step. It raises an `Error` to end them."""
    token = STOP.set(check)
    try:
        yield
    finally:
        STOP.reset(token)


def stop_if_asked() -> None:
    if (check := STOP.get()) is not None:
        check()
