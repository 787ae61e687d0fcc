"""Runs messages through the tiers. Fitting and routing both go this way."""

import logging
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, zip_longest
from typing import Any, Self, TypeVar

from triage_router.models.base.slots import Slots
from triage_router.models.base.tier import Context, Query, Tier
from triage_router.models.kinds import kind_of
from triage_router.policies.advance import Plan, fail
from triage_router.policies.base.progress import Progress
from triage_router.policies.base.results import Failure, Result
from triage_router.policies.base.vocabulary import Example, FittedLabel, Message
from triage_router.policies.spec.tiers import TierSpec
from triage_router.policies.state import State
from triage_router.reading.prepare import Prepared, prepare
from triage_router.routing.decision import Decision
from triage_router.shortlist.encoder.cores import core_count, one_core_products, spread
from triage_router.shortlist.encoder.external import EncoderUnavailable
from triage_router.shortlist.features import Features
from triage_router.shortlist.index import Shortlist
from triage_router.store.folder import RouterFolder, readable

Item = TypeVar("Item")
Out = TypeVar("Out")

BATCH = 512
_MOST_AT_ONCE = 4
"""Batches in the first tier. More threads would only wait for the GIL."""
_FEWEST_TO_SPLIT = 64
_MOST_PAIRS = 2**23
"""A batch's messages times the shortlist's entries, since each such pair takes memory."""

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Cascade(ABC):
    """A task's subclass says what each tier is asked, and how its scores become an outcome."""

    version: str
    labels: Sequence[FittedLabel]
    shortlist: Shortlist
    plan: Plan
    tiers: Sequence[Tier]

    @classmethod
    def load(cls, folder: RouterFolder, slots: Slots | None = None) -> Self:
        """Language models are not loaded until a message reaches them.

        Without `slots`, the cap on requests to a model server holds within this process only.
        """
        manifest, path, tiers = folder.manifest, folder.version_path, []
        with readable(folder.path):
            shortlist = Shortlist.load(path)
            for spec in folder.plan.policy.tiers:
                identity = manifest.tiers[spec.name].identity if spec.name in manifest.tiers else None
                own, fitted = path / "tiers" / spec.name, manifest.policy.tier(spec.name)
                tiers.append(
                    cls.kind(spec).load(
                        spec, Context(manifest.labels, shortlist, own, fitted, identity, slots)
                    )
                )
            return cls(
                manifest.version, manifest.labels, shortlist, folder.plan, tiers, **cls.load_parts(folder)
            )

    @classmethod
    def kind(cls, spec: TierSpec) -> type[Tier]:
        return kind_of(spec)

    @classmethod
    @abstractmethod
    def load_parts(cls, folder: RouterFolder) -> dict[str, Any]:
        """The fields that the subclass adds."""

    @abstractmethod
    def query(
        self, state: State, position: int, features: Features | None = None, example: int | None = None
    ) -> Query:
        """What the tier at `position` is asked."""

    @abstractmethod
    def advance(self, state: State, result: Result, ms: float = 0.0) -> State:
        """`state` after the next tier's `result`. It depends on nothing else."""

    @abstractmethod
    def nearest_examples(
        self, state: State, names: Sequence[str], count: int
    ) -> list[tuple[str, ...]] | None:
        """For each of these labels. None where the examples are not for showing."""

    def log_odds(self, states: Sequence[State], label: str) -> list[float] | None:
        """Of one label, for messages that no model has read. None where that would take a language model."""
        if self.plan.policy.tiers[0].language_model:
            return None
        logs = [dict(zip(it.candidates, it.logs, strict=True)) for it in self.begin(states)]
        capped = [min(own.get(label, min(own.values(), default=0)), -1e-9) for own in logs]
        return [log - math.log(-math.expm1(log)) for log in capped]

    def decision(self, state: State, certificate: str | None) -> Decision:
        return Decision.of(state, certificate)

    @cached_property
    def place(self) -> dict[str, int]:
        return {label.name: index for index, label in enumerate(self.labels)}

    def run(self, messages: Sequence[Message]) -> list[State]:
        """Each message's finished state."""
        return self._run(messages, self.admit)

    def run_examples(
        self, examples: Sequence[Example], progress: Progress, *, prepared: bool = False
    ) -> list[State]:
        """With `prepared`, they are a router's own samples, which a second cleaning could cut further."""
        states: list[State] = []
        for chunk in batched(examples, BATCH):
            states += (
                self._run(chunk, self.admit_sample) if prepared else self.run([it.original for it in chunk])
            )
            progress.advance(len(chunk))
        return states

    def admit(self, message: Message) -> State:
        """The state before any model. It is finished already if a rule applies, or the text is empty or too long."""
        return self.enter(prepare(message, self.plan.policy), message.id, message.revision)

    def admit_sample(self, sample: Example) -> State:
        return self.enter(Prepared(sample.text, sample.unread, parts=sample.parts), None, "")

    def enter(self, prepared: Prepared, name: str | None, revision: str) -> State:
        reason = "too_long" if prepared.problem else None if prepared.text else "no_text"
        state = State(
            name,
            revision,
            self.version,
            prepared.text,
            prepared.unread,
            reason=reason,
            detail=prepared.problem,
            parts=prepared.parts,
        )
        if (rule := prepared.rule) is None:
            return state
        state = replace(state, rule=rule.name, reason="parked" if rule.action == "park" else "rule")
        return replace(state, candidates=(rule.label,), logs=(0.0,), confidence=1.0) if rule.label else state

    def begin(self, states: Sequence[State]) -> list[State]:
        """The first tier, with whatever stages the task puts before it."""
        return on_waiting(states, lambda waiting: self.ask(waiting, 0))

    def step(self, states: Sequence[State], position: int) -> list[State]:
        if position:
            return on_waiting(states, lambda waiting: self.ask(waiting, position))
        try:
            return self.begin(states)
        except EncoderUnavailable as error:
            failure = Failure("tier_unavailable", str(error))
            return on_waiting(states, lambda waiting: [fail(it, failure, self.plan) for it in waiting])

    def ask(
        self, states: Sequence[State], position: int, features: Sequence[Features] = (), spent: float = 0.0
    ) -> list[State]:
        """A crash in a model sends to review the message that caused it, and not its whole batch.

        `spent` is the milliseconds that each message has taken in the stages before the tier.
        """
        started = time.perf_counter()
        queries = [self.query(state, position, own) for state, own in zip_longest(states, features)]
        results = [
            _failure(it) if isinstance(it, Exception) else it
            for it in isolating(self.tiers[position].score, queries)
        ]
        ms = spent + (time.perf_counter() - started) * 1000 / len(states)
        return [self.advance(state, result, ms) for state, result in zip(states, results, strict=True)]

    def _run(self, items: Sequence[Item], admit: Callable[[Item], State]) -> list[State]:
        slow = self.plan.policy.tiers[0].language_model
        # While one batch is in Python, another's products have the other cores.
        at_once = 1 if slow else min(core_count(), _MOST_AT_ONCE)
        batches = _even_batches(items, at_once, len(self.shortlist.entries))
        with nullcontext() if slow else one_core_products():
            begun = spread("routing", lambda batch: self.step(list(map(admit, batch)), 0), batches, at_once)
        finished = []
        for states in begun:
            for position in range(1, len(self.tiers)):
                states = self.step(states, position)
            finished += states
        return finished


def on_waiting(states: Sequence[State], stage: Callable[[list[State]], Sequence[State]]) -> list[State]:
    """Runs a stage on the states that are not finished, and keeps the order of all."""
    waiting = [state for state in states if state.reason is None]
    advanced = iter(stage(waiting) if waiting else ())
    return [next(advanced) if state.reason is None else state for state in states]


def batched(items: Sequence[Item], size: int) -> Iterator[Sequence[Item]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def isolating(run: Callable[[Sequence[Item]], Sequence[Out]], items: Sequence[Item]) -> list[Out | Exception]:
    """An error in a batch is traced to its item, and the others get their results."""
    try:
        return list(run(items))
    except Exception as error:
        if len(items) == 1:
            return [error]
    return [result for item in items for result in isolating(run, [item])]


def _even_batches(items: Sequence[Item], threads: int, entries: int) -> list[Sequence[Item]]:
    """Of equal size, and as many for each thread."""
    size = min(max(_MOST_PAIRS // entries, _FEWEST_TO_SPLIT), BATCH)
    count = math.ceil(len(items) / size / threads) * threads
    count = min(count, len(items) // _FEWEST_TO_SPLIT) or 1
    return [items[a:b] for a, b in pairwise(len(items) * at // count for at in range(count + 1))]


def _failure(error: Exception) -> Failure:
    # An exception's own words may quote the message.
    failure = Failure("tier_unavailable", f"The tier raised {type(error).__name__}.")
    _log.error(failure.detail)
    return failure
