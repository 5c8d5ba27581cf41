"""Runs batches off the event loop, and ends one that nobody waits for any more."""

import asyncio
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import TypeVar

from gpurt.runtime.stopping import stoppable
from gpurt.support.errors import Error
from gpurt.tools.serving.outline import Arrays
from gpurt.tools.serving.runner import Runner

SLOTS = 2  # The batches that a worker is given at once, so that it has its next at hand.
_TURN_SECONDS = 1  # A batch has the model to itself for this long. After that the next runs beside it.
_QUICK_SECONDS = 0.0005  # Sizes that last took less run on the event loop, as a thread's waking would cost as much.
_MOST_QUICK_KEYS = 1024
_Result = TypeVar("_Result")


async def on_a_thread(pool: Executor, function: Callable[[], _Result]) -> _Result:
    """If this is cancelled, the function ends at its next chance to stop."""
    is_wanted = True

    def check() -> None:
        if not is_wanted:
            raise Error("The request was given up.")

    def work() -> _Result:
        with stoppable(check):
            return function()

    try:
        return await asyncio.get_running_loop().run_in_executor(pool, work)
    finally:
        is_wanted = False


class Worker:
    """A model in this process: the server's own, or a Ray replica's."""

    slots = SLOTS

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._pool = ThreadPoolExecutor(SLOTS, "gpurt-model")
        self._turn = threading.Lock()
        self._turn_ends, self._on_threads = 0.0, 0
        self._quick: set[Hashable] = set()

    async def run(self, requests: list[Arrays]) -> Sequence[Arrays | Exception]:
        key = self._runner.work_key(requests)
        if key in self._quick and not self._on_threads and not self._turn.locked():
            return self._run_in_turn(requests, key)
        self._on_threads += 1
        try:
            return await on_a_thread(self._pool, lambda: self._run_in_turn(requests, key))
        finally:
            self._on_threads -= 1

    async def is_ready(self) -> bool:
        return True

    async def describe(self) -> tuple[str, str | None]:
        """Where it runs, and any warning about padding."""
        model = self._runner.model
        where = f"{model.device.partition(':')[0]} in {model.precision}"
        return where, await on_a_thread(self._pool, self._runner.padding_warning)

    def _run_in_turn(self, requests: list[Arrays], key: Hashable | None) -> Sequence[Arrays | Exception]:
        if not self._turn.acquire(timeout=max(self._turn_ends - time.monotonic(), 0)):
            return self._runner.run(requests)
        try:
            self._turn_ends = time.monotonic() + _TURN_SECONDS
            start = time.perf_counter()
            results = self._runner.run(requests)
            is_quick = time.perf_counter() - start < _QUICK_SECONDS
            if len(self._quick) == _MOST_QUICK_KEYS:
                self._quick.clear()
            if is_quick and key is not None and not any(isinstance(each, Exception) for each in results):
                self._quick.add(key)
            else:
                self._quick.discard(key)
            return results
        finally:
            self._turn.release()
