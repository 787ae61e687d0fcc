"""The deployment that new messages get, and the earlier ones that queued messages still need."""

import logging
import threading
import time
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from triage_router.models.base.slots import Slots
from triage_router.policies.base.errors import FolderError, ModelError, PolicyError, TriageError
from triage_router.policies.base.vocabulary import Message
from triage_router.policies.spec.policy_file import read_policy_text
from triage_router.queues.messages import published
from triage_router.queues.store import Store
from triage_router.routing.decision import STOPPED, Decision
from triage_router.service.base.logs import describe, fields
from triage_router.service.base.stages import run_tier
from triage_router.service.deployment import Deployment
from triage_router.service.drift import DriftTests
from triage_router.service.overturns import Overturns
from triage_router.store.folder import POLICY, RouterFolder
from triage_router.tasks.outputs.audits import withdraw_outputs
from triage_router.tasks.registry import task_of

_PROBE = Message("Is this router ready to take messages?")
_TRY_AGAIN = 30
_REMEMBER_FAILURE = 2
_KEEP_UNUSED = 120
_log = logging.getLogger(__name__)


@dataclass
class _Earlier:
    found: Deployment | str
    """The deployment, or why it cannot be loaded."""
    used_at: float


class Versions:
    """One process's deployments, by policy id. That id covers the fitted version and every threshold.

    The id leaves out URLs and caps, so an edit of those reaches the messages that are already queued.
    """

    def __init__(self, path: Path, store: Store, slots: Slots, tiers: Collection[str] = ()) -> None:
        """Of the language models, only those of `tiers` are loaded ahead. With none named, all are."""
        # A symbolic link is not resolved, so that it can be pointed at another folder.
        self._path = path.expanduser().absolute()
        self._store = store
        self._drift = DriftTests(store)
        self.overturns = Overturns(store)
        self._alarm_logged = False
        self._slots = slots
        self.tiers = tiers
        self._earlier: dict[str, _Earlier] = {}
        self._loading = threading.Lock()
        self._tried: tuple[str, float] | None = None
        self._seen: str | None = None
        self.refusal: str | None = None
        """Why policy.yaml, as it is now, is not in use."""
        self.current = self._load(RouterFolder.open(self._path), None)
        # These are read before any decision, so that a restart does not automate through them.
        self.check_drift()
        self.overturns.refresh()

    def get(self, policy_id: str) -> Deployment:
        current = self.current
        if current.policy_id == policy_id:
            return current
        earlier = self._earlier.get(policy_id) or self._open_earlier(policy_id)
        if isinstance(earlier.found, str):
            raise FolderError(earlier.found)
        earlier.used_at = time.monotonic()
        return earlier.found

    def refresh(self) -> None:
        """Switches to policy.yaml if it has changed and its router works."""
        now = time.monotonic()
        for policy_id, earlier in list(self._earlier.items()):
            if now - earlier.used_at > (
                _REMEMBER_FAILURE if isinstance(earlier.found, str) else _KEEP_UNUSED
            ):
                self._earlier.pop(policy_id, None)
        try:
            text = read_policy_text(self._path / POLICY)
        except PolicyError as error:
            return self._refuse(error)
        # An editor may be half way through saving, and half a policy can be a valid one.
        settled, self._seen = text == self._seen, text
        if text == self.current.folder.policy_text:
            self.refusal = self._tried = None
        elif settled and not (self._tried and self._tried[0] == text and now < self._tried[1]):
            try:
                self._switch(self._load(RouterFolder.open(self._path, text), self.current))
            except Exception as error:
                self._tried = text, time.monotonic() + _TRY_AGAIN
                self._refuse(error)
        return None

    def check_drift(self) -> None:
        """Reads new audits, and logs an alarm once when it rises."""
        self._drift.refresh()
        self.current.flush_arrivals()
        broken = sorted({alarm.name for alarm in self.current.alarms})
        if broken and not self._alarm_logged:
            self._drift.alarm_since(self.current.policy)
            _log.error(
                "Audits show more errors than the budget. See: triage policy", extra=fields(budgets=broken)
            )
        self._alarm_logged = bool(broken)

    def as_it_stands(self, deployment: Deployment, decision: Decision, *, trial: bool = False) -> Decision:
        """Counts the decision as an arrival unless it is a trial, and returns it as it is under alarms and overturns.

        An alarm belongs to the version that decided, but the current policy says what to do about it.
        """
        current = self.current
        if deployment is current and not trial:
            current.note_arrival(decision)
        decision = self.overturns.apply(decision)
        if not (broken := {alarm.name for alarm in deployment.alarms}):
            return decision
        policy, stop = deployment.policy, current.policy.audit.on_alarm != "warn"
        decision = withdraw_outputs(policy, decision, broken, stop)
        # A rule's decision is under no budget, so an alarm does not concern it.
        if (
            decision.outcome != "decided"
            or decision.rule
            or broken.isdisjoint(task_of(policy).budgets.limits(policy))
        ):
            return decision
        decision = replace(decision, certificate=None)
        if not stop:
            return decision
        return replace(
            decision, outcome="review", label=None, reason=STOPPED, action=decision.action and "review"
        )

    def _switch(self, new: Deployment) -> None:
        self._earlier[self.current.policy_id] = _Earlier(self.current, time.monotonic())
        self.current, self.refusal = new, None
        _log.info(
            "Loaded a new policy.", extra=fields(version=new.version, certificate=new.folder.certificate)
        )

    def _refuse(self, error: Exception) -> None:
        if self.refusal != (reason := describe(error)):
            details = fields(version=self.current.version, error=reason)
            _log.error("A new policy was refused, and the old one stays.", extra=details)
        self.refusal = reason

    def _load(self, folder: RouterFolder, previous: Deployment | None) -> Deployment:
        """Loads the models and tries them. A model server that is down fails only a change to its own tier."""
        deployment = self._open(folder)
        router = deployment.router
        specs = folder.plan.policy.tiers
        for spec, tier in zip(specs, router.cascade.tiers, strict=True):
            old, server = previous.policy.tier(spec.name) if previous else None, spec.model_server
            old_server = old.model_server if old else None
            same = server and old_server and server.urls == old_server.urls and spec.scores_like(old)
            excused = server and (previous is None or same)
            if spec.language_model and self._runs(spec.name) and not excused:
                _log.info("Loading a model.", extra=fields(tier=spec.name, model=spec.model_name("")))
                tier.identity()
        if self._runs(specs[0].name) and not specs[0].model_server:
            (state,) = run_tier(router.cascade, [_PROBE])
            if state.reason in ("tier_unavailable", "invalid_reply"):
                raise ModelError(f"Tier {specs[0].name} failed on a trial message. {state.detail}")
        # These are read now, because the version's files may be deleted while it is still in use.
        _ = deployment.description, deployment.baseline
        return deployment

    def _open(self, folder: RouterFolder) -> Deployment:
        deployment = Deployment(folder, self._drift, self._slots)
        # A damaged version must fail here, and not on the first message.
        _ = deployment.router
        return deployment

    def warn_of_servers(self) -> None:
        """Asks the model servers, which can take as long as their time-outs."""
        cascade = self.current.router.cascade
        for spec, tier in zip(cascade.plan.policy.tiers, cascade.tiers, strict=True):
            if spec.model_server and self._runs(spec.name):
                try:
                    tier.identity()
                except ModelError as error:
                    _log.warning(str(error), extra=fields(tier=spec.name))

    def _runs(self, tier: str) -> bool:
        return not self.tiers or tier in self.tiers

    def _open_earlier(self, policy_id: str) -> _Earlier:
        with self._loading:
            if earlier := self._earlier.get(policy_id):
                return earlier
            text = published(self._store, policy_id)
            found: Deployment | str = (
                f"The policy {policy_id}, which the message started on, is no longer in Redis."
            )
            try:
                if text is not None:
                    found = self._open(RouterFolder.open(self._path, text))
            except TriageError as error:
                found = f"The version that the message started on cannot be loaded. {error}"
            earlier = self._earlier[policy_id] = _Earlier(found, time.monotonic())
            return earlier
