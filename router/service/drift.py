"""The drift test of a running service: what audits and recent arrivals say about a policy."""

import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

import numpy as np

from triage_router.fitting.baseline import Baseline, Signal
from triage_router.policies.base.errors import PolicyError
from triage_router.policies.proof.calibration import Array
from triage_router.policies.proof.certification import RISK, interval
from triage_router.policies.proof.drift import examine
from triage_router.policies.spec.policy import Policy
from triage_router.policies.spec.policy_file import parse_policy
from triage_router.queues.audits import alarm_time, audit_results, audited, clear_audits, recent_arrivals
from triage_router.queues.messages import published
from triage_router.queues.store import Store
from triage_router.routing.decision import STOPPED
from triage_router.tasks.outputs.audits import output_errors, output_limits
from triage_router.tasks.registry import task_of

_WINDOW = 200
_POINTS = 80
_parsed = lru_cache(maxsize=256)(parse_policy)


@dataclass(frozen=True, slots=True)
class Audited:
    name: str
    """Such as error, field:NAME, tags or parent. For moderation it is missed, blocked or missed:CATEGORY."""
    budget: float
    audits: int
    wrong: int
    interval: tuple[float, float]
    evidence: float
    """From 0 to 1, where the alarm rises."""
    alarm_at: int | None
    curve: list[tuple[int, float]]
    """After so many audits, the error of the last 200."""


@dataclass(frozen=True, slots=True)
class AuditReport:
    state: Literal["off", "quiet", "warning", "alarm", "stopped"]
    share: float
    on_alarm: str
    budgets: list[Audited]
    signals: list[Signal]
    alarm_since: str | None
    """When the alarm rose, in UTC."""

    @property
    def alarmed(self) -> bool:
        return self.state in ("alarm", "stopped")


def budgets_of(policy: Policy) -> dict[str, float]:
    return task_of(policy).budgets.limits(policy) | output_limits(policy)


def marks(
    policy: Policy, decision: Mapping[str, Any], label: str | None, answers: Mapping[str, Any] | None = None
) -> dict[str, bool]:
    """The budgets that an audit's verdict bears on, and for each whether the router was wrong.

    `answers` are the verdict's for the further outputs.
    """
    if decision.get("rule"):
        return {}
    further = output_errors(policy, decision, answers or {})
    if decision["reason"] == STOPPED or (decision["reason"] == "fallback" and not decision["certificate"]):
        return further
    return task_of(policy).budgets.audit_errors(policy, decision, label) | further


def published_policy(store: Store, policy_id: str) -> Policy | None:
    text = published(store, policy_id)
    return None if text is None else _parsed(text, f"The policy {policy_id} in Redis")


@dataclass(frozen=True, slots=True)
class _Log:
    """One policy's audits: for each of its budgets, a 1 for each wrong one and a 0 for each right one."""

    policy: Policy
    edits: int
    wrong: dict[str, Array]


def _examine(logs: Sequence[_Log], budgets: Mapping[str, float]) -> list[Audited]:
    """The budgets share the risk of a false alarm.

    An audit counts against today's budget or that of its day, whichever is looser, since a stricter budget
    comes with stricter thresholds.
    """
    found = []
    for name, budget in budgets.items():
        own = [
            (log.wrong[name], max(budget, budgets_of(log.policy)[name])) for log in logs if name in log.wrong
        ]
        wrong = np.concatenate([np.zeros(0, int), *(audits for audits, _ in own)])
        allowed = np.repeat([limit for _, limit in own], [len(audits) for audits, _ in own])
        finding, errors = examine(wrong, allowed, RISK / len(budgets)), int(wrong.sum())
        likely = interval(errors, len(wrong))
        found.append(
            Audited(
                name, budget, len(wrong), errors, likely, finding.evidence, finding.alarm_at, _curve(wrong)
            )
        )
    return found


class DriftTests:
    """The audits of all the policies in one namespace. It is safe to share between threads.

    A policy is tested on the audits of every policy with the same weights. New thresholds or a renamed label
    do not start afresh, because they are certified on the same old messages. The audits are kept in memory,
    so a decision never waits for Redis, and an alarm holds while Redis is down.
    """

    def __init__(self, store: Store) -> None:
        self.store = store
        self.lock = threading.Lock()
        self._known: tuple[dict[str, _Log], dict[object, list[Audited]]] = {}, {}
        """The logs by policy id, and the tests run on them. Both are replaced at once, so reading needs no lock."""

    def refresh(self) -> None:
        """Reads the audits again for each policy whose audits have changed."""
        with self.lock:
            before, logs = self._known[0], {}
            for policy_id, edits in audited(self.store).items():
                known = before.get(policy_id)
                if log := known if known and known.edits == edits else self._read(policy_id, edits):
                    logs[policy_id] = log
            if logs.keys() != before.keys() or any(logs[key] is not before[key] for key in logs):
                self._known = logs, {}

    def results(self, policy: Policy) -> list[Audited]:
        (logs, tested), budgets = self._known, budgets_of(policy)
        if (key := (policy.weights, *budgets.items())) not in tested:
            tested[key] = _examine(
                [log for log in logs.values() if log.policy.weights == policy.weights], budgets
            )
        return tested[key]

    def alarms(self, policy: Policy) -> list[Audited]:
        return [result for result in self.results(policy) if result.alarm_at]

    def report(self, policy: Policy, baseline: Baseline | None) -> AuditReport:
        self.refresh()
        budgets = self.results(policy)
        signals = baseline.signals(Counter(recent_arrivals(self.store, policy.id))) if baseline else []
        state: Any = "quiet" if policy.audit.share else "off"
        if any(each.alarm_at for each in budgets):
            state = "stopped" if policy.audit.on_alarm == "stop" else "alarm"
        elif any(each.risen for each in signals):
            state = "warning"
        since = self.alarm_since(policy)
        return AuditReport(state, policy.audit.share, policy.audit.on_alarm, budgets, signals, since)

    def alarm_since(self, policy: Policy) -> str | None:
        return alarm_time(self.store, policy.weights or "", bool(self.alarms(policy)))

    def clear(self, policy: Policy) -> None:
        """Clears the audits of every policy with these weights."""
        self.refresh()
        related = {
            key: log.policy for key, log in self._known[0].items() if log.policy.weights == policy.weights
        }
        for policy_id, each in (related | {policy.id: policy}).items():
            clear_audits(self.store, policy_id, budgets_of(each))
        alarm_time(self.store, policy.weights or "", False)

    def _read(self, policy_id: str, edits: int) -> _Log | None:
        # A policy that does not parse is from a later release, and this one cannot run it either.
        with suppress(PolicyError):
            if policy := published_policy(self.store, policy_id):
                wrong = {
                    name: _digits(audit_results(self.store, policy_id, name)) for name in budgets_of(policy)
                }
                return _Log(policy, edits, wrong)
        return None


def _digits(written: bytes) -> Array:
    return np.asarray(np.frombuffer(written, np.uint8) - ord("0"), int)


def _curve(wrong: Array) -> list[tuple[int, float]]:
    """The moving error rate. It leaves out the first few audits, whose error is mostly noise."""
    if len(wrong) <= _WINDOW // 10:
        return []
    ends = np.unique(np.linspace(_WINDOW // 10, len(wrong), _POINTS).astype(int))
    sums, starts = np.append(0, np.cumsum(wrong)), np.maximum(ends - _WINDOW, 0)
    errors = (sums[ends] - sums[starts]) / (ends - starts)
    return list(zip(ends.tolist(), errors.round(4).tolist(), strict=True))
