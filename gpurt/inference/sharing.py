"""Keeps threads that share one predictor from getting each other's data."""

import functools
import threading
import weakref
from collections.abc import Callable, Collection
from typing import Any, TypeVar, cast

Method = TypeVar("Method", bound=Callable[..., Any])


class Turns:
    """One predictor's lock. A copy of the predictor gets a new one."""

    def __init__(self) -> None:
        self.lock = threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Turns, ()


def in_turn(method: Method) -> Method:
    """For a method of a predictor or of one of its handles."""

    @functools.wraps(method)
    def locked(self: Any, *arguments: Any, **named: Any) -> Any:
        with self._turns.lock:
            return method(self, *arguments, **named)

    return cast(Method, locked)


class Ownership:
    """Whose data a handle holds. Threads may hand a request on, so one that never had data there may use any."""

    def __init__(self) -> None:
        self.owners: Collection[threading.Thread] = ()
        self._former: weakref.WeakSet[threading.Thread] = weakref.WeakSet()

    def pass_to(self, owners: Collection[threading.Thread]) -> bool:
        """Says whether another thread loses its data."""
        previous, self.owners = self.owners, owners
        if previous == owners:
            return False
        self._former.update(previous)
        return bool(previous)

    def was_taken(self) -> bool:
        """Whether this thread's data has been replaced by another's."""
        thread = threading.current_thread()
        return thread not in self.owners and thread in self._former

    def __reduce__(self) -> tuple[Any, ...]:
        return Ownership, ()
