"""Joins the items of concurrent requests into batches that run on threads."""

import asyncio
import heapq
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count
from typing import Generic, TypeVar

from triage_router.queues.messages import Full

Item = TypeVar("Item")
Out = TypeVar("Out")

_MARGIN = 1.5


class Batcher(Generic[Item, Out]):
    """A batch is whatever arrived while the last one ran, so a lone request waits for no other.

    Items run in order of arrival. With a `size`, requests share the time by it instead (fair queueing), so a
    small one overtakes the rest of a large one, and a batch holds items up to `batch_size`, or else a single one.

    Use it from the event loop only. Cancelling a future takes its item out of the queue.
    """

    def __init__(
        self,
        name: str,
        run: Callable[[Sequence[Item]], Sequence[Out | Exception]],
        threads: int,
        batch: int,
        room: int,
        size: Callable[[Item], int] = lambda _: 0,
        batch_size: float = math.inf,
    ) -> None:
        self._run = run
        self._most_running = threads
        self._batch = batch
        self._room = room
        self._size, self._batch_size = size, batch_size
        self._queue: dict[asyncio.Future[Out], tuple[Item, float]] = {}
        self._order: list[tuple[int, int, asyncio.Future[Out]]] = []
        """A heap, by the size that will have been served when each item is done. It may hold items that have left."""
        self._served, self._arrivals = 0, count()
        self._took = 0.0
        self._running = 0
        self._threads = ThreadPoolExecutor(threads, thread_name_prefix=name)

    def submit(self, items: Sequence[Item], deadline: float = math.inf) -> list[asyncio.Future[Out]]:
        """With a `deadline`, on the loop's clock, a future may never finish: the caller must stop waiting."""
        if len(self._queue) + len(items) > self._room:
            raise Full("Too many messages are waiting for an answer.")
        loop = asyncio.get_running_loop()
        futures: list[asyncio.Future[Out]] = [loop.create_future() for _ in items]
        turn = self._served
        for future, item in zip(futures, items, strict=True):
            turn += self._size(item)
            self._queue[future] = item, deadline
            heapq.heappush(self._order, (turn, next(self._arrivals), future))
            future.add_done_callback(self._leave)
        loop.call_soon(self._start)
        return futures

    def _leave(self, future: asyncio.Future[Out]) -> None:
        self._queue.pop(future, None)

    def _first(self) -> tuple[Item, float]:
        while self._order[0][2] not in self._queue:
            heapq.heappop(self._order)
        return self._queue[self._order[0][2]]

    def _take(self) -> tuple[asyncio.Future[Out], Item]:
        self._first()
        self._served, _, future = heapq.heappop(self._order)
        return future, self._queue.pop(future)[0]

    def _start(self) -> None:
        loop = asyncio.get_running_loop()
        while self._queue and self._running < self._most_running:
            # In a long queue the first item is always about to expire. Items that cannot finish in time are
            # skipped, or every batch would be too late for its callers.
            in_time = loop.time() + _MARGIN * self._took
            at_once = (self._most_running - self._running) * self._batch
            while len(self._queue) > at_once and self._first()[1] < in_time:
                self._take()
            batch = [self._take()]
            room = self._batch_size - self._size(batch[0][1])
            while (
                self._queue
                and len(batch) < self._batch
                and (room := room - self._size(self._first()[0])) >= 0
            ):
                batch.append(self._take())
            futures, items = [future for future, _ in batch], [item for _, item in batch]
            self._running += 1
            running = loop.run_in_executor(self._threads, self._run, items)
            running.add_done_callback(partial(self._finish, futures, loop.time()))

    def _finish(
        self,
        futures: Sequence[asyncio.Future[Out]],
        started: float,
        ran: asyncio.Future[Sequence[Out | Exception]],
    ) -> None:
        self._running -= 1
        self._took = asyncio.get_running_loop().time() - started
        # The next batch runs while this one's replies are written.
        self._start()
        error = ran.exception()
        results: Sequence[Out | BaseException] = [error] * len(futures) if error else ran.result()
        for future, result in zip(futures, results, strict=True):
            if future.done():
                continue
            if isinstance(result, BaseException):
                future.set_exception(result)
            else:
                future.set_result(result)
