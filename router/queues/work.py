"""A worker's side of the tiers' streams."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import redis

from triage_router.policies.base.errors import InputError
from triage_router.policies.state import State
from triage_router.queues.audits import Sampling
from triage_router.queues.messages import publish, walk
from triage_router.queues.records import encode, encode_state, split_job
from triage_router.queues.review import head_start
from triage_router.queues.stats import LATENCY_BOUNDS_MS, decision_counter
from triage_router.queues.store import Store
from triage_router.routing.cascade import batched
from triage_router.routing.decision import Decision
from triage_router.store.folder import RouterFolder

_GROUP = "workers"
_NO_AUDITS = Sampling()
_RETRY_BATCH = 200
_AT_ONCE_MS = 10**10
"""An entry that is marked as idle for this long is reclaimed at once, whatever --reclaim is."""
_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Task:
    """A job at one entry of one tier's stream. It has a `state`, or before any tier a `message`."""

    job: str
    tier: str
    entry: str
    policy_id: str
    state: bytes
    message: bytes
    late: bool
    attempt: int

    @classmethod
    def read(cls, reply: Sequence[Any]) -> Self:
        job, tier, entry, policy_id = (name.decode() for name in reply[:4])
        state, message, late, attempt = reply[4:]
        return cls(job, tier, entry, policy_id, state, message, bool(late), attempt)


@dataclass(frozen=True, slots=True)
class HandOver:
    state: State
    tier: str


@dataclass(frozen=True, slots=True)
class Reclaimed:
    tasks: list[Task]
    suspects: bool
    """An entry was passed over that has failed more than once."""


@dataclass(frozen=True, slots=True)
class Consumer:
    store: Store
    tier: str
    name: str

    def read(self, limit: int, wait: float) -> list[Task]:
        """Entries that no worker has seen."""
        stream = {f"{self.store.prefix}tier:{self.tier}": ">"}
        with self.store.client() as client:
            try:
                reply = client.xreadgroup(_GROUP, self.name, stream, count=limit, block=round(wait * 1000))
            except redis.ResponseError as error:
                if "NOGROUP" not in str(error):
                    raise
                self.store.run("open_tier", self.tier)
                return []
        found = [
            part
            for _, entries in reply or ()
            for entry, fields in entries
            for part in (entry, fields[b"job"])
        ]
        return [Task.read(each) for each in self.store.run("fetch", self.tier, *found)] if found else []

    def reclaim(self, idle: float, attempts: int, *, suspects: bool) -> Reclaimed:
        """At most one entry that its worker has left. Those with no attempts left become dead letters."""
        self.store.run("open_tier", self.tier)
        tasks, buried, passed = self.store.run(
            "reclaim", self.tier, self.name, round(idle * 1000), attempts, int(suspects)
        )
        for job in buried:
            fields = {"tier": self.tier, "id": split_job(job.decode())[0]}
            _log.error("A message became a dead letter. See: triage queue", extra={"fields": fields})
        return Reclaimed([Task.read(each) for each in tasks], bool(passed))

    def beat(self, tasks: Iterable[Task], lasts: float) -> None:
        """Keeps these tasks from being reclaimed, and counts this worker as alive for `lasts` seconds."""
        self.store.run("beat", self.tier, self.name, round(lasts * 1000), *(task.entry for task in tasks))

    def give_back(self, tasks: Iterable[Task]) -> None:
        """For any worker to take at once, with the attempt refunded."""
        self._release(tasks, _AT_ONCE_MS, "", refund=1)

    def fail(self, task: Task, error: str, *, at_once: bool) -> None:
        """Spends the attempt. `error` is kept for the dead letter, and holds no message text."""
        self._release([task], _AT_ONCE_MS if at_once else 0, error, refund=0)

    def _release(self, tasks: Iterable[Task], idle: int, error: str, refund: int) -> None:
        rows = [(task.job, task.tier, task.entry, task.attempt - refund) for task in tasks]
        self.store.run("release", self.name, idle, error, *(part for row in rows for part in row))


def commit(
    store: Store, results: Sequence[tuple[Task, HandOver | Decision]], sampling: Sampling = _NO_AUDITS
) -> int:
    """Hands over or finishes each task that is still where it was taken. Returns how many were."""
    arguments: list[str | bytes | int] = [" ".join(map(str, LATENCY_BOUNDS_MS))]
    for task, result in results:
        arguments += [task.job, task.tier, task.entry]
        if isinstance(result, HandOver):
            arguments += [result.tier, "", encode_state(result.state), "", "", 0, ""]
        else:
            arguments += ["", result.outcome, encode(result.to_dict()), decision_counter("queue", result)]
            audit = sampling.draws(result)
            ahead = sampling.head_start if audit else head_start(result)
            arguments += ["" if ahead is None else round(ahead * 1000), int(audit), result.action or ""]
    return int(store.run("commit", *arguments))


def overdue(store: Store, limit: int) -> list[Task]:
    """Jobs past their deadline, whether or not a worker has them."""
    return [Task.read(each) for each in store.run("overdue", limit)]


def known_tiers(store: Store) -> set[str]:
    """Every tier that has a stream, those of earlier versions included."""
    with store.client() as client:
        return {name.decode() for name in client.smembers(f"{store.prefix}tiers")}


def retry(store: Store, jobs: Sequence[str], folder: RouterFolder | None) -> int:
    """Starts dead letters again: on the folder's version, or with None on their own."""
    if folder is None:
        return int(store.run("retry", "", "", *jobs))
    publish(store, folder)
    return int(store.run("retry", folder.plan.policy.id, folder.plan.policy.tiers[0].name, *jobs))


def retry_dead_letters(store: Store, folder: RouterFolder | None, ids: set[str]) -> int:
    """Retries the dead letters that have these ids, or all of them if none is given. Returns how many."""
    # They are listed first, because one that fails again would otherwise come round a second time.
    letters = {job.name: job.id for job in walk(store, "dead") if not ids or job.id in ids}
    if missing := ids - set(letters.values()):
        raise InputError(f'No dead letter has the id "{min(missing)}". Nothing was retried.')
    return sum(retry(store, names, folder) for names in batched(list(letters), _RETRY_BATCH))
