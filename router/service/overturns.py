"""Verdicts that reverse a block or an allow. The same text then goes to a person, and is not so decided again."""

import threading
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from triage_router.policies.spec.policy import Policy
from triage_router.queues.appeals import overturned_texts
from triage_router.queues.stats import read_counter
from triage_router.queues.store import Store
from triage_router.routing.decision import Decision


def reversed_action(policy: Policy, decision: Mapping[str, Any] | None, label: str | None) -> str | None:
    """The router's action, if a verdict of this label says the opposite. Another category is no reversal."""
    if policy.moderation is None or decision is None or label is None:
        return None
    wrong = "block" if label == policy.moderation.clean_label else "allow"
    return wrong if decision.get("action") == wrong else None


class Overturns:
    """They are kept in memory, so that a decision never waits for Redis. It is safe to share between threads."""

    def __init__(self, store: Store) -> None:
        self._store, self._lock = store, threading.Lock()
        self._edits = 0
        self._texts: frozenset[str] = frozenset()

    def refresh(self) -> None:
        with self._lock:
            if (edits := read_counter(self._store, "overturn_edits")) != self._edits:
                self._texts, self._edits = overturned_texts(self._store), edits

    def apply(self, decision: Decision) -> Decision:
        if f"{decision.action}:{decision.revision}" not in self._texts:
            return decision
        return replace(
            decision, outcome="review", action="review", label=None, reason="overturned", certificate=None
        )
