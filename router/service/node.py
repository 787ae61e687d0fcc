"""What every process of the service has: Redis, the router's versions, and their background tasks."""

import faulthandler
import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from triage_router.queues.private_redis import PrivateRedis
from triage_router.queues.slots import SharedSlots
from triage_router.queues.stats import Counters, TierFailures, read_counter
from triage_router.queues.store import RedisUnavailable, Store
from triage_router.queues.work import commit, overdue
from triage_router.service.base.background import repeat
from triage_router.service.base.settings import WorkerSettings
from triage_router.service.base.stages import LATE, give_up
from triage_router.service.versions import Versions
from triage_router.service.worker import WorkerPool, item_of
from triage_router.shortlist.words.ngrams import forget_words

_SWEEP = 256
_BETWEEN_REWRITES = 60
_FROZEN_MARGIN = 2


class Node:
    """One process of the service, whether it runs the API, workers or both."""

    def __init__(
        self,
        path: Path,
        store: Store,
        settings: WorkerSettings,
        *,
        tiers: Collection[str] = (),
        private: PrivateRedis | None = None,
    ) -> None:
        """Loads the router, and tries it on a message. `tiers` are those it may run, or all if empty."""
        self.path = path.expanduser().absolute()
        self.store = store
        self.settings = settings
        self.counters = Counters(store)
        self.failures = TierFailures(store)
        self.slots = SharedSlots(store, settings.reclaim)
        self.versions = Versions(path, store, self.slots, tiers)
        self.pool = WorkerPool(store, self.versions, settings, self.counters, self.failures)
        self._private = private
        self._drain_until: float | None = None
        self._closed = threading.Event()
        self._forgotten = self._rewritten = 0
        self._next_rewrite = 0.0
        self.every(0.5, self.versions.refresh)
        self.every(0.25, self._sweep_deadlines)
        self.every(0.5, self.versions.check_drift)
        self.every(0.5, self.versions.overturns.refresh)
        self.every(1, self.counters.flush)
        self.every(1, self.failures.flush)
        self.every(1, self._follow_erasures)
        threading.Thread(target=self.versions.warn_of_servers, daemon=True).start()

    @property
    def draining(self) -> bool:
        return self._drain_until is not None

    def every(self, seconds: float, task: Callable[[], object]) -> None:
        repeat(task.__name__, task, seconds, self._closed)

    def exit_if_frozen(self) -> None:
        """Code that hangs while it holds the GIL stops every thread, and only this timer in C still runs.

        It ends the process. That costs the messages in hand an attempt, so the one at fault becomes a dead letter.
        """

        def wind_up() -> None:
            faulthandler.dump_traceback_later(self.settings.hang + _FROZEN_MARGIN, exit=True)

        self.every(0.5, wind_up)

    def begin_drain(self) -> float:
        """Takes no more batches. Returns the monotonic time by which all work must end."""
        if self._drain_until is None:
            self._drain_until = time.monotonic() + self.settings.drain
        self.pool.stopping.set()
        return self._drain_until

    def hurry(self) -> None:
        """Ends the drain now, as a second Ctrl-C asks."""
        self._drain_until = time.monotonic()

    def close(self) -> None:
        while time.monotonic() < self.begin_drain() and self.pool.busy:
            time.sleep(0.02)
        self.pool.close()
        self._closed.set()
        self.slots.close()
        with suppress(RedisUnavailable):
            self.counters.flush()

    def _sweep_deadlines(self) -> bool:
        """Any process does this, so that a deadline holds when its tier is stalled or has no worker."""
        tasks, results = overdue(self.store, _SWEEP), []
        for task in tasks:
            # The worker that takes such a message records why it cannot be read.
            with suppress(Exception):
                router = self.versions.get(task.policy_id).router
                results.append((task, router.decide(give_up(router.cascade, item_of(task), LATE))))
        return (
            bool(results)
            and commit(self.store, results, self.versions.current.sampling) > 0
            and len(tasks) == _SWEEP
        )

    def _follow_erasures(self) -> None:
        """Drops what is left of erased messages: their words in the cache, and their text in Redis's file."""
        erasures = read_counter(self.store, "erasures")
        if erasures != self._forgotten:
            forget_words()
            self._forgotten = erasures
        due = erasures != self._rewritten and time.monotonic() >= self._next_rewrite
        if self._private and due and self._private.rewrite():
            self._rewritten, self._next_rewrite = erasures, time.monotonic() + _BETWEEN_REWRITES
