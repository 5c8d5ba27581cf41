"""Keeps several calls under way at once, and gives their results in order."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, TypeAlias

from gpurt.support.errors import Error

Finish: TypeAlias = Callable[[], Any]  # Waits for a call, frees what it held, and gives its result. It is called once.
_END = object()


def pipelined(start: Callable[[Any], Finish], items: Iterator[Any], ahead: int) -> Iterator[Any]:
    """Before it gives a result it starts `ahead` further items. An error comes after the results that precede it."""
    started: deque[Finish] = deque()
    try:
        while True:
            try:
                if (item := next(items, _END)) is _END:
                    break
                started.append(start(item))
            except Exception:
                while started:
                    yield started.popleft()()
                raise
            del item
            if len(started) > ahead:
                yield started.popleft()()
        while started:
            yield started.popleft()()
    finally:
        while started:
            with suppress(Error):  # Nobody will ask for this result.
                started.popleft()()
