"""The worker pool. Each worker is a thread that takes a batch from one tier's stream, runs it and commits it."""

import logging
import os
import secrets
import socket
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from triage_router.policies.base.errors import TriageError
from triage_router.policies.base.vocabulary import Message
from triage_router.policies.state import State
from triage_router.queues.records import decode_message, decode_state, split_job
from triage_router.queues.stats import Counters, TierFailures
from triage_router.queues.store import RedisUnavailable, Store
from triage_router.queues.work import Consumer, HandOver, Task, commit, known_tiers
from triage_router.router import Router
from triage_router.routing.cascade import isolating
from triage_router.routing.decision import Decision
from triage_router.service.base.background import repeat
from triage_router.service.base.logs import describe, fields
from triage_router.service.base.settings import WorkerSettings
from triage_router.service.base.stages import LATE, give_up, run_tier
from triage_router.service.deployment import Deployment
from triage_router.service.versions import Versions

_WAIT = 0.5
_RETRY = 0.5
_log = logging.getLogger(__name__)


class WorkerPool:
    """The workers of one process: enough for each tier, kept alive in Redis, and drained at the end."""

    def __init__(
        self,
        store: Store,
        versions: Versions,
        settings: WorkerSettings,
        counters: Counters,
        failures: TierFailures,
    ) -> None:
        self.store = store
        self.versions = versions
        self.settings = settings
        self.counters = counters
        self.failures = failures
        self.stopping = threading.Event()
        self.suspect = threading.Lock()
        """Held while a message that has failed twice runs. If it kills the process, no other suspect is blamed."""
        self._name = f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(3)}"
        self._workers: dict[Consumer, list[tuple[Worker, threading.Thread]]] = {}
        self._drained = threading.Event()
        self._heartbeat: threading.Thread | None = None

    def start(self) -> None:
        self._heartbeat = repeat("heartbeat", self._beat, min(self.settings.reclaim / 4, 1), self._drained)

    @property
    def busy(self) -> bool:
        return any(thread.is_alive() for workers in list(self._workers.values()) for _, thread in workers)

    def batching(self, tier: str) -> tuple[int, int]:
        """How many workers the tier gets, and their batch size. Only an earlier version may have the tier."""
        spec = self.versions.current.policy.tier(tier)
        return spec.batching(live=False) if spec else (1, 64)

    def close(self) -> None:
        """Gives back the batches that have not finished."""
        self._drained.set()
        if self._heartbeat:
            self._heartbeat.join()
        with suppress(RedisUnavailable):
            for consumer, workers in self._workers.items():
                if held := [task for worker, _ in workers for task in worker.held]:
                    consumer.give_back(held)
                    _log.info(
                        "Gave back unfinished work.", extra=fields(tier=consumer.tier, messages=len(held))
                    )
                consumer.beat((), 0)

    def _beat(self) -> None:
        if not self.stopping.is_set():
            self._add_workers()
        for consumer, workers in self._workers.items():
            for worker, thread in list(workers):
                if hung := worker.hung_on():
                    self._give_up(consumer, hung)
                    worker.ended.set()
                    workers.remove((worker, thread))
            consumer.beat([task for worker, _ in workers for task in worker.held], self.settings.reclaim)

    def _give_up(self, consumer: Consumer, hung: Sequence[Task]) -> None:
        """A thread cannot be stopped, so a new one takes its place. A message that hung by itself gets no other."""
        error = f"It took longer than --hang, which is {self.settings.hang:g} seconds."
        _log.error("A batch hung, and was given up.", extra=fields(tier=consumer.tier, messages=len(hung)))
        for task in hung:
            spent = self.settings.attempts if len(hung) == 1 else task.attempt
            consumer.fail(replace(task, attempt=spent), error, at_once=True)

    def _add_workers(self) -> None:
        """With no tiers named it serves them all, including those that only an earlier version had."""
        current = self.versions.current
        tiers = self.versions.tiers or {spec.name for spec in current.policy.tiers} | known_tiers(self.store)
        for tier in tiers:
            consumer = Consumer(self.store, tier, self._name)
            workers = self._workers.setdefault(consumer, [])
            threads, _ = self.batching(tier)
            while len(workers) < threads:
                worker = Worker(consumer, self)
                workers.append((worker, repeat(f"worker-{tier}", worker.turn, 0, worker.ended)))


def item_of(task: Task) -> Message | State:
    return decode_state(task.state) if task.state else decode_message(task.message)


def result_of(router: Router, state: State) -> HandOver | Decision:
    if state.reason is not None:
        return router.decide(state)
    return HandOver(state, router.folder.plan.policy.tiers[len(state.steps)].name)


class Worker:
    def __init__(self, consumer: Consumer, pool: WorkerPool) -> None:
        self._consumer = consumer
        self._pool = pool
        self._next_reclaim = 0.0
        self._outage: tuple[float, float] | None = None
        """When the model server began to fail, and when it last did."""
        self.held: Sequence[Task] = ()
        self.held_since = 0.0
        self._running: tuple[float, Sequence[Task]] = 0.0, ()
        self._has_suspect = False
        self.ended = threading.Event()

    def hung_on(self) -> Sequence[Task]:
        """The batch that has been in its model for too long, if one has."""
        since, tasks = self._running
        if not tasks or time.monotonic() - since < self._pool.settings.hang:
            return ()
        self._free_suspect()
        return tasks

    def _free_suspect(self) -> None:
        had, self._has_suspect = self._has_suspect, False
        if had:
            self._pool.suspect.release()

    def turn(self) -> None:
        if self._pool.stopping.is_set():
            return self.ended.set()
        consumer, settings = self._consumer, self._pool.settings
        if time.monotonic() >= self._next_reclaim:
            if self._reclaim():
                return None
            self._next_reclaim = time.monotonic() + min(settings.reclaim / 4, 1)
        _, batch = self._pool.batching(consumer.tier)
        return self._work(consumer.read(settings.batch or batch, _WAIT))

    def _reclaim(self) -> bool:
        settings = self._pool.settings
        reclaim = partial(self._consumer.reclaim, settings.reclaim, settings.attempts)
        found = reclaim(suspects=False)
        self._work(found.tasks)
        if not found.tasks and found.suspects and self._pool.suspect.acquire(blocking=False):
            self._has_suspect = True
            try:
                found = reclaim(suspects=True)
                self._work(found.tasks)
            finally:
                self._free_suspect()
        return bool(found.tasks)

    def _work(self, tasks: Sequence[Task]) -> None:
        self.held_since, self.held = time.monotonic(), tasks
        try:
            while self.held:
                self.held = self._attempt(self.held)
                if self.held and self._pool.stopping.wait(_RETRY):
                    self._consumer.give_back(self.held)
                    return
        finally:
            self.held = ()

    def _attempt(self, tasks: Sequence[Task]) -> list[Task]:
        """Returns the tasks that wait for their model server, or for Redis."""
        by_policy: defaultdict[str, list[Task]] = defaultdict(list)
        for task in tasks:
            by_policy[task.policy_id].append(task)
        again = []
        for policy_id, group in by_policy.items():
            try:
                deployment = self._pool.versions.get(policy_id)
            except RedisUnavailable:
                again += group
            except Exception as error:
                # The retry is delayed, because the version may still be on its way to this machine.
                self._fail([(task, error) for task in group], at_once=False)
            else:
                again += self._run(deployment, group)
        return again

    def _run(self, deployment: Deployment, tasks: Sequence[Task]) -> list[Task]:
        started, tier, router = time.perf_counter(), self._consumer.tier, deployment.router
        spec = deployment.policy.tier(tier)
        # A model server's calls have time-outs of their own, and a slow server is no message's fault.
        self._running = time.monotonic(), () if spec and spec.model_server else tasks
        outcomes = list(zip(tasks, isolating(partial(_results, router), tasks), strict=True))
        self._running = 0.0, ()
        took = time.perf_counter() - started
        done = [(task, result) for task, result in outcomes if not isinstance(result, Exception)]
        failed = [task for task, result in done if getattr(result, "reason", None) == "tier_unavailable"]
        for _, result in done:
            if isinstance(result, Decision):
                self._pool.failures.note(result)
        again = failed if spec and spec.model_server and self._waits(bool(failed)) else []
        checked = partial(self._pool.versions.as_it_stands, deployment)
        ready = [(task, result) for task, result in done if task not in again]
        written = self._commit(
            [(task, it if isinstance(it, HandOver) else checked(it)) for task, it in ready]
        )
        errors = [(task, result) for task, result in outcomes if isinstance(result, Exception)]
        self._fail([pair for pair in errors if isinstance(pair[1], TriageError)], at_once=False)
        self._fail([pair for pair in errors if not isinstance(pair[1], TriageError)], at_once=True)
        self._pool.counters.add(f"tier_messages {tier}", written)
        self._pool.counters.add(f"tier_microseconds {tier}", round(took * 1e6))
        _log.debug("Ran a batch.", extra=fields(tier=tier, messages=written, ms=round(took * 1000, 1)))
        return again

    def _waits(self, failing: bool) -> bool:
        """Whether to keep waiting for a failing model server.

        The wait is counted once for the outage and not for each batch, so that a backlog does not multiply it.
        """
        now, patience = time.monotonic(), self._pool.settings.patience
        if not failing:
            self._outage = None
            return False
        # While Redis is down no request gets a slot. That is not the server's fault, so the wait restarts.
        if (
            self._outage is None
            or self.held_since - self._outage[1] > patience
            or not self._consumer.store.reachable()
        ):
            if self._outage is None:
                _log.warning("A model server is failing.", extra=fields(tier=self._consumer.tier))
            self._outage = now, now
        self._outage = self._outage[0], now
        return now - self._outage[0] < patience

    def _commit(self, results: Sequence[tuple[Task, HandOver | Decision]]) -> int:
        """Results are kept through an outage of Redis, so that it costs no attempt."""
        while results:
            try:
                return commit(self._consumer.store, results, self._pool.versions.current.sampling)
            except RedisUnavailable:
                if self._pool.stopping.wait(_RETRY):
                    raise
        return 0

    def _fail(self, failures: Sequence[tuple[Task, Exception]], *, at_once: bool) -> None:
        for task, error in failures:
            details = fields(
                tier=task.tier, id=split_job(task.job)[0], attempt=task.attempt, error=describe(error)
            )
            _log.warning("A message failed.", extra=details)
            self._consumer.fail(task, describe(error), at_once=at_once)
            if at_once:
                self._next_reclaim = 0.0


def _results(router: Router, tasks: Sequence[Task]) -> list[HandOver | Decision]:
    cascade, items = router.cascade, [item_of(task) for task in tasks]
    due = [item for task, item in zip(tasks, items, strict=True) if not task.late]
    advanced = iter(run_tier(cascade, due) if due else ())
    return [
        result_of(router, give_up(cascade, item, LATE) if task.late else next(advanced))
        for task, item in zip(tasks, items, strict=True)
    ]
