"""One queue for all replicas. Requests of one size gather in it while the replicas are busy."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Sequence
from dataclasses import dataclass

from gpurt.tools.serving.outline import Arrays
from gpurt.tools.serving.runner import count_rows

RunBatch = Callable[[list[Arrays]], Awaitable[Sequence[Arrays | Exception]]]


@dataclass(eq=False)
class _Waiting:
    inputs: Arrays
    key: Hashable | None
    due: float  # When it stops waiting for company.
    reply: asyncio.Future[Arrays]


class Batcher:
    """For one event loop. At most `slots` batches run at once, each of `max_rows` rows or else of one request."""

    def __init__(self, run: RunBatch, slots: int, max_rows: int, max_delay: float) -> None:
        self._run, self._slots, self._max_rows, self._max_delay = run, slots, max_rows, max_delay
        self._waiting: list[_Waiting] = []
        self._running: dict[asyncio.Task[None], list[_Waiting]] = {}
        self._timer: asyncio.TimerHandle | None = None

    async def submit(self, inputs: Arrays, key: Hashable | None) -> Arrays:
        loop = asyncio.get_running_loop()
        self._waiting.append(entry := _Waiting(inputs, key, loop.time() + self._max_delay, loop.create_future()))
        self._dispatch()
        try:
            return await entry.reply
        except asyncio.CancelledError:
            self._drop_abandoned()
            raise

    def _drop_abandoned(self) -> None:
        self._waiting = [entry for entry in self._waiting if not entry.reply.cancelled()]
        for task, batch in self._running.items():
            if all(entry.reply.cancelled() for entry in batch):
                task.cancel()

    def _dispatch(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        loop = asyncio.get_running_loop()
        self._waiting = [entry for entry in self._waiting if not entry.reply.cancelled()]
        while self._waiting and len(self._running) < self._slots:
            if not (batch := self._next_batch(loop.time())):
                self._timer = loop.call_at(self._waiting[0].due, self._dispatch)
                return
            self._waiting = [entry for entry in self._waiting if entry not in batch]
            self._running[task := loop.create_task(self._answer(batch))] = batch
            task.add_done_callback(self._finish)

    def _next_batch(self, now: float) -> list[_Waiting]:
        """Of those that are full or have waited long enough, the one with the oldest request."""
        groups: dict[Hashable, list[_Waiting]] = {}
        for entry in self._waiting:
            groups.setdefault(entry if entry.key is None else entry.key, []).append(entry)
        for group in groups.values():
            if group[0].key is None:
                return group
            rows = 0
            for count, entry in enumerate(group):
                rows += count_rows(entry.inputs)
                if rows >= self._max_rows:
                    return group[: max(count + (rows == self._max_rows), 1)]
            if group[0].due <= now:
                return group
        return []

    async def _answer(self, batch: list[_Waiting]) -> None:
        try:
            results = await self._run([entry.inputs for entry in batch])
        except Exception as error:
            results = [error] * len(batch)
        for entry, result in zip(batch, results, strict=True):
            if entry.reply.cancelled():
                continue
            if isinstance(result, Exception):
                entry.reply.set_exception(result)
            else:
                entry.reply.set_result(result)

    def _finish(self, task: asyncio.Task[None]) -> None:
        del self._running[task]
        self._dispatch()
