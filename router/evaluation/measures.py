"""A router measured on labelled messages."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from math import exp
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from triage_router.policies.base.progress import SILENT, Progress
from triage_router.policies.base.vocabulary import Example
from triage_router.policies.proof.calibration import Bin, calibration_bins, calibration_error
from triage_router.policies.proof.certification import interval
from triage_router.policies.state import State, Step
from triage_router.routing.cascade import Cascade
from triage_router.routing.decision import SUGGESTIONS

_CONFUSIONS = 10
_FEWEST_MISROUTED = 3


@dataclass(frozen=True, slots=True)
class Routed:
    """What evaluation keeps of one message."""

    truth: str
    guess: str | None
    rank: int | None
    """The right label's place among the candidates, from 0."""
    confidence: float
    top_probability: float
    reason: str
    decided: bool
    guesses: tuple[str | None, ...]
    """After each tier that the message reached."""
    ms: tuple[float, ...]
    early: bool = False
    trace: tuple[Step, ...] = ()

    @property
    def right(self) -> bool:
        return self.guess == self.truth


@dataclass(frozen=True, slots=True)
class Figures:
    messages: int
    accuracy: float
    """Of the first suggestion, over all messages, decided or not."""
    macro_f1: float
    automated: float
    decided: int
    wrong: int
    error: float | None
    """Among those that a threshold decided. A rule's decisions and a fallback's are counted apart."""
    error_interval: tuple[float, float]
    by_rule: int
    wrong_by_rule: int
    by_fallback: int
    wrong_by_fallback: int
    """These four are part of `decided` and `wrong`."""


@dataclass(frozen=True, slots=True)
class Calibration:
    error: float
    bins: list[Bin]

    @classmethod
    def of(cls, stated: ArrayLike, right: ArrayLike) -> Self:
        return cls(calibration_error(stated, right), calibration_bins(stated, right))


@dataclass(frozen=True, slots=True)
class TierFigures:
    name: str
    reached: float
    share: float
    """Of all messages, those that it decided."""
    decided: int
    wrong: int
    fixed: int
    """Guesses that were wrong before this tier and right after it. None are counted for the first."""
    broken: int
    ms: float


@dataclass(frozen=True, slots=True)
class Confusion:
    label: str
    taken_for: str
    messages: int


@dataclass(frozen=True, slots=True)
class Evaluation(Figures):
    max_error: float
    top_ten: float
    shortlist_recall: float
    early: float
    """The share that words alone decided."""
    calibration_before: Calibration
    """Of the top pooled probability."""
    calibration: Calibration
    """Of `confidence`."""
    tiers: list[TierFigures]
    reasons: dict[str, int]
    confused: list[Confusion]
    unknown_labels: dict[str, int]
    """Labels of the file that the router lacks. Automating one of their messages is an error."""
    slices: dict[str, Figures]
    misrouted: dict[str, tuple[int, int]]
    """Labels whose automated messages mostly went elsewhere: how many did, and how many were automated."""


def route_examples(
    cascade: Cascade, examples: Sequence[Example], progress: Progress = SILENT, states: Sequence[State] = ()
) -> list[Routed]:
    """`states` are the examples', if they have been routed already."""
    if not states:
        progress.start("Routing", len(examples))
    return list(map(_keep, states or cascade.run_examples(examples, progress), examples))


def _keep(state: State, example: Example) -> Routed:
    return Routed(
        truth=example.label,
        guess=state.candidates[0] if state.candidates else None,
        rank=state.candidates.index(example.label) if example.label in state.candidates else None,
        confidence=state.confidence,
        top_probability=exp(state.logs[0]) if state.logs else 0.0,
        reason=state.reason or "unsure",
        decided=state.decided,
        guesses=tuple(step.label for step in state.steps),
        ms=tuple(step.ms for step in state.steps),
        early=any(step.early for step in state.steps),
        trace=state.steps,
    )


def evaluate(cascade: Cascade, routed: Sequence[Routed], slices: Sequence[str] = ()) -> Evaluation:
    """`slices` has, for each message, its value in the column to slice by."""
    right = [each.right for each in routed]
    sliced: dict[str, list[Routed]] = {}
    for value, each in zip(slices, routed, strict=False):
        sliced.setdefault(value, []).append(each)
    mistakes = Counter((each.truth, each.guess) for each in routed if each.guess and not each.right)
    automated = Counter(each.truth for each in routed if each.decided)
    lost = Counter(each.truth for each in routed if each.decided and not each.right)
    whole = figures(routed)
    return Evaluation(
        **{name: getattr(whole, name) for name in Figures.__slots__},
        max_error=cascade.plan.policy.max_error,
        top_ten=float(np.mean([each.rank is not None and each.rank < SUGGESTIONS for each in routed])),
        shortlist_recall=float(np.mean([each.rank is not None for each in routed])),
        early=float(np.mean([each.early for each in routed])),
        calibration_before=Calibration.of([each.top_probability for each in routed], right),
        calibration=Calibration.of([each.confidence for each in routed], right),
        tiers=[_tier(routed, at, tier.name) for at, tier in enumerate(cascade.plan.policy.tiers)],
        reasons=dict(Counter(each.reason for each in routed).most_common()),
        confused=[Confusion(*pair, count) for pair, count in mistakes.most_common(_CONFUSIONS)],
        unknown_labels=dict(Counter(each.truth for each in routed if each.truth not in cascade.place)),
        slices={value: figures(sliced[value]) for value in sorted(sliced)},
        misrouted={
            label: (count, automated[label])
            for label, count in lost.most_common()
            if count >= _FEWEST_MISROUTED and 2 * count > automated[label]
        },
    )


def figures(routed: Sequence[Routed]) -> Figures:
    truths, guesses = Counter(each.truth for each in routed), Counter(each.guess for each in routed)
    hits = Counter(each.truth for each in routed if each.right)
    decided = sum(each.decided for each in routed)
    wrong = sum(each.decided and not each.right for each in routed)
    ruled = [each for each in routed if each.decided and each.reason == "rule"]
    misruled = sum(not each.right for each in ruled)
    fallen = [each.right for each in routed if each.reason == "fallback"]
    own, own_wrong = decided - len(ruled) - len(fallen), wrong - misruled - fallen.count(False)
    return Figures(
        messages=len(routed),
        accuracy=hits.total() / len(routed),
        macro_f1=float(
            np.mean([2 * hits[label] / (count + guesses[label]) for label, count in truths.items()])
        ),
        automated=decided / len(routed),
        decided=decided,
        wrong=wrong,
        error=own_wrong / own if own else None,
        error_interval=interval(own_wrong, own),
        by_rule=len(ruled),
        wrong_by_rule=misruled,
        by_fallback=len(fallen),
        wrong_by_fallback=fallen.count(False),
    )


def _tier(routed: Sequence[Routed], position: int, name: str) -> TierFigures:
    reached = [each for each in routed if len(each.guesses) > position]
    decided = [each for each in reached if each.decided and len(each.guesses) == position + 1]
    # As in a fit's summary, the time is of the messages that needed the tier's model.
    timed = [each for each in reached if not each.early] or reached
    changes = Counter(
        (each.guesses[position - 1] == each.truth, each.guesses[position] == each.truth)
        for each in reached
        if position and each.guesses[position] is not None
    )
    return TierFigures(
        name,
        reached=len(reached) / len(routed),
        share=len(decided) / len(routed),
        decided=len(decided),
        wrong=sum(not each.right for each in decided),
        fixed=changes[False, True],
        broken=changes[True, False],
        ms=float(np.mean([each.ms[position] for each in timed])) if timed else 0.0,
    )
