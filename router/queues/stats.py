"""Counters that all processes share, and one consistent reading of them and of every queue."""

import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from triage_router.queues.records import as_mapping
from triage_router.queues.store import RedisUnavailable, Store
from triage_router.routing.decision import Decision

LATENCY_BOUNDS_MS = (10, 25, 50, 100, 250, 500, 1000, 2500, 10_000, 30_000, 120_000, 600_000, 3_600_000)
_FAILURE_MS = 600_000
_MODERATION = {
    "allowed": "actions allow",
    "reviewed": "actions review",
    "blocked": "actions block",
    "appealed": "appeals",
    "blocks_overturned": "overturned block",
    "allows_overturned": "overturned allow",
}


def decision_counter(path: str, decision: Decision) -> str:
    return f"decisions {path} {decision.tier or ''} {decision.outcome} {decision.reason}"


def route_latency_counter(seconds: float) -> str:
    return f"route_latency {next((bound for bound in LATENCY_BOUNDS_MS if seconds * 1000 <= bound), 'inf')}"


@dataclass(frozen=True, slots=True)
class Queue:
    name: str
    depth: int
    oldest_seconds: float
    taken: int = 0
    """Those that a worker, or in review a person, has now."""
    workers: int | None = None


@dataclass(frozen=True, slots=True)
class Stats:
    """At every moment, accepted = finished + waiting + dead + withdrawn."""

    tiers: list[Queue]
    review: Queue
    dead: Queue
    verdicts: int
    in_flight: dict[str, int]
    outboxes: dict[str, int]
    counts: Counter[str]

    @property
    def totals(self) -> dict[str, int]:
        """`withdrawn` messages were erased before they finished."""
        return {
            "accepted": self.counts["accepted"],
            "finished": self.counts["finished"],
            "waiting": sum(tier.depth for tier in self.tiers),
            "dead": self.dead.depth,
            "withdrawn": self.counts["withdrawn"],
        }

    @property
    def moderation(self) -> dict[str, int]:
        """What was done with posts, how many were appealed, and how many blocks and allows stand reversed."""
        return {name: self.counts[counter] for name, counter in _MODERATION.items()}

    def family(self, name: str) -> Iterator[tuple[list[str], int]]:
        """The counters whose first word is `name`, each with its other words."""
        for counter, value in sorted(self.counts.items()):
            first, *rest = counter.split(" ")
            if first == name:
                yield rest, value


def read_stats(store: Store) -> Stats:
    tiers, review, dead, verdicts, replicas, outboxes, counts = store.run("stats")
    return Stats(
        [_queue(tier) for tier in sorted(tiers)],
        _queue(review),
        _queue(dead),
        verdicts,
        {name.decode(): count for name, count in replicas},
        {name.decode(): count for name, count in outboxes},
        Counter({name: int(value) for name, value in as_mapping(counts).items()}),
    )


def read_counter(store: Store, name: str) -> int:
    with store.client() as client:
        return int(client.hget(f"{store.prefix}counts", name) or 0)


def _queue(reply: Sequence[Any]) -> Queue:
    name, depth, age, *rest = reply
    return Queue(name.decode(), depth, age / 1000, *rest)


class Counters:
    """Gathers counts in this process, so that counting never waits for Redis."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._counts: Counter[str] = Counter()

    def add(self, counter: str, amount: int = 1) -> None:
        with self._lock:
            self._counts[counter] += amount

    def flush(self) -> None:
        with self._lock:
            counts, self._counts = self._counts, Counter()
        try:
            if counts:
                self._store.run("count", *(part for pair in counts.items() for part in pair))
        except RedisUnavailable:
            with self._lock:
                self._counts.update(counts)
            raise


class TierFailures:
    """Shares among the processes which tiers failed on their last message, and what they said."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._last: dict[str, str | None] = {}

    def note(self, decision: Decision) -> None:
        failed = decision.reason in ("tier_unavailable", "invalid_reply")
        if decision.tier and (failed or decision.reason != "deadline"):
            self._last.update(dict.fromkeys((step.tier for step in decision.trace), None))
            self._last[decision.tier] = (decision.detail or decision.reason) if failed else None

    def flush(self) -> None:
        last, self._last = self._last, {}
        for tier, detail in list(last.items()):
            self._store.run("note_failure", tier, detail or "", _FAILURE_MS)

    def read(self, tier: str) -> str | None:
        with self._store.client() as client:
            detail = client.get(f"{self._store.prefix}failing:{tier}")
        return None if detail is None else str(detail.decode())
