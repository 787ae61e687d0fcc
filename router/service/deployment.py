"""What a service runs, and whether its proof still stands."""

from collections import deque
from functools import cached_property
from typing import Any, Self

from triage_router.fitting.baseline import Baseline
from triage_router.learning.growth import likely_growth
from triage_router.models.base.slots import Slots
from triage_router.queues.audits import RECENT, Sampling, note_arrivals
from triage_router.queues.kept.activity import note
from triage_router.queues.messages import walk
from triage_router.queues.store import Store
from triage_router.router import Router
from triage_router.routing.decision import Decision
from triage_router.service.drift import Audited, AuditReport, DriftTests, budgets_of
from triage_router.store.folder import RouterFolder
from triage_router.tasks.registry import task_of


class Deployment:
    """A version under one policy, with the evidence in its folder and its drift test in Redis.

    The API, the console and the commands all ask this class what is live and whether its proof stands.
    No model is loaded until `router` is used, so a command can ask cheaply.
    """

    def __init__(self, folder: RouterFolder, drift: DriftTests, slots: Slots | None = None) -> None:
        self.folder = folder
        self.policy = folder.plan.policy
        self.policy_id = self.policy.id
        self.version = folder.manifest.version
        self.sampling = Sampling.of(self.policy)
        self._drift = drift
        self._slots = slots
        self._arrivals: deque[bytes] = deque(maxlen=RECENT)

    @classmethod
    def open(cls, folder: RouterFolder, store: Store) -> Self:
        """The deployment of this folder on these queues, for a command that looks at it from outside."""
        return cls(folder, DriftTests(store))

    @cached_property
    def router(self) -> Router:
        return Router(self.folder, slots=self._slots)

    @cached_property
    def baseline(self) -> Baseline | None:
        return task_of(self.folder).budgets.baseline(self.folder)

    @cached_property
    def description(self) -> dict[str, Any]:
        """Every threshold with the evidence from the fit, which audits do not change."""
        fitted = self.folder.manifest.labels
        return task_of(self.folder).report.thresholds(self.folder).data | {
            "seal": self.policy_id,
            "labels": self.router.labels,
            "descriptions": {label.name: label.description for label in fitted if label.description},
            "budgets": budgets_of(self.policy),
            "audit": self.policy.audit.model_dump(),
        }

    @property
    def alarms(self) -> list[Audited]:
        """The budgets that were broken when the audits were last read. This makes no call to Redis."""
        return self._drift.alarms(self.policy)

    def audits(self) -> AuditReport:
        """Reads the audits afresh. While they are `alarmed`, the folder's certificate does not stand."""
        self.flush_arrivals()
        return self._drift.report(self.policy, self.baseline)

    def growth(self) -> float | None:
        """The share that the audits are likely to prove, where that is more than is proven now."""
        jobs = walk(self._drift.store, "verdicts")
        audits = (
            (it.decision, it.verdict["label"]) for it in jobs if it.audit and it.decision and it.verdict
        )
        return None if self.alarms else likely_growth(self.folder, audits)

    def clear_alarm(self, who: str) -> None:
        """Starts the drift test afresh. The audits' verdicts are kept."""
        self._drift.clear(self.policy)
        note(self._drift.store, who, "cleared", f"the audits of version {self.version}")

    def alarm_remedies(self) -> list[tuple[str, str]]:
        """What to do about an alarm, each with its command."""
        refit = self.folder.command("refit", "--since", "DATE")
        return [
            ("Look at the verdicts on the audits", self.folder.command("queue", "--export", "verdicts.csv")),
            ("If the messages have changed, learn from the verdicts since the day that they did", refit),
            (
                "If the verdicts were at fault, start the test afresh",
                self.folder.command("queue", "--clear-alarm"),
            ),
        ]

    def note_arrival(self, decision: Decision) -> None:
        """Counts a decision towards the early warnings. It reaches Redis at the next flush."""
        if self.baseline:
            self._arrivals.append(self.baseline.arrival(decision.trace, decision.reason))

    def flush_arrivals(self) -> None:
        with self._drift.lock:
            if noted := b"".join(self._arrivals.popleft() for _ in range(len(self._arrivals))):
                note_arrivals(self._drift.store, self.policy_id, noted)
