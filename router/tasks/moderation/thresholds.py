"""Thresholds for the budgets of a moderation router.

Each budget is a share of one kind of post, so it does not depend on how common that kind is. Each is tested
by Learn-then-Test on one fixed grid, from strict to loose, at an equal part of `RISK`. The number of posts is
the same at every step, so the test comes down to the most errors that still pass. All that is settled after a
test only sends more posts to review, and so cannot break a bound.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np
from scipy.special import bdtr, expit, logit

from triage_router.policies.base.vocabulary import NO, YES
from triage_router.policies.evidence import Bound
from triage_router.policies.proof.calibration import Array
from triage_router.policies.proof.certification import RISK
from triage_router.policies.spec.moderation import ModerationSpec
from triage_router.tasks.moderation.rule import Labelled, Rulebook

_GRID = np.unique(expit(np.arange(-1200, 1201) / 100).round(6))
_USUALLY_KEPT_APART, _MOST_KEPT_APART = 0.35, 0.85
_MARGIN = 1.08
"""The split is random, so it aims at this many times the posts that a proof needs."""
_ERRORS_TO_EXPECT = 25
_ENOUGH_TO_TRAIN = 6500
_DILUTION = 0.8
_SLACK = 2
"""The loosest allow threshold that is tested misses this many times the budget on the tune posts."""


@dataclass(frozen=True, slots=True)
class Budget:
    kind: Literal["missed", "blocked"]
    category: str | None
    share: float

    def posts(self, truth: Array, categories: Sequence[str]) -> Array:
        """Which posts the budget is about."""
        column = 0 if self.category is None else 1 + categories.index(self.category)
        return np.asarray(truth[:, column] == (YES if self.kind == "missed" else NO))


Tolerance: TypeAlias = Callable[[Budget, int], int]
"""The most errors that a budget may have among so many posts. Below 0, even none is too many."""


def budgets_of(spec: ModerationSpec) -> list[Budget]:
    own = [Budget("missed", name, share) for name, share in sorted(spec.category_max_missed.items())]
    return [Budget("missed", None, spec.max_missed), Budget("blocked", None, spec.max_blocked), *own]


def risk_each(spec: ModerationSpec) -> float:
    return RISK / len(budgets_of(spec))


def posts_needed(share: float, spec: ModerationSpec) -> int:
    """The fewest certify posts that can prove a budget, with no error among them."""
    return math.ceil(math.log(risk_each(spec)) / math.log1p(-share))


def share_to_certify(spec: ModerationSpec, categories: Sequence[str], truth: Array) -> float:
    """A budget that stands for only a few errors is proven far inside itself, and review pays for that.

    A safety model leaves less to learn. More posts then certify: those that training can spare, and most of
    them if a budget could not be proven otherwise.
    """
    counts = [
        (budget.share, max(int(budget.posts(truth, categories).sum()), 1))
        for budget in budgets_of(spec)
        if budget.category in (None, *categories)
    ]
    ample = max(_ERRORS_TO_EXPECT / share / posts for share, posts in counts)
    needed = [_MARGIN * posts_needed(share, spec) / posts for share, posts in counts]
    spare = min(2 * ample, 1 - _ENOUGH_TO_TRAIN / max(len(truth), 1)) if spec.safety_model else 0
    return max(min(ample, _USUALLY_KEPT_APART), spare, *(it for it in needed if it <= _most_kept_apart(spec)))


def examples_needed(share: float, spec: ModerationSpec) -> int:
    """About how many examples of a budget's kind leave enough to prove it."""
    return math.ceil(_MARGIN * posts_needed(share, spec) / _most_kept_apart(spec))


def _most_kept_apart(spec: ModerationSpec) -> float:
    return _MOST_KEPT_APART if spec.safety_model else _USUALLY_KEPT_APART


def proven(spec: ModerationSpec) -> Tolerance:
    def tolerance(budget: Budget, posts: int) -> int:
        return int((bdtr(np.arange(posts), posts, budget.share) <= risk_each(spec)).sum()) - 1

    return tolerance


def estimated(budget: Budget, posts: int) -> int:
    return math.floor(budget.share * posts) if posts else -1


def likely(rules: Rulebook, certify: Labelled) -> Tolerance:
    """On the tune posts, the share of errors that the test will pass. It reads no certify score."""

    def tolerance(budget: Budget, posts: int) -> int:
        tested = int(budget.posts(certify.truth, rules.categories).sum())
        most = proven(rules.spec)(budget, tested)
        return math.floor(most / tested * posts) if most >= 0 and posts else -1

    return tolerance


def count_bounds(
    spec: ModerationSpec, categories: Sequence[str], truth: Array, actions: Array
) -> list[Bound]:
    bounds = []
    for budget in budgets_of(spec):
        own = actions[budget.posts(truth, categories)]
        wrong = int((own == ("allow" if budget.kind == "missed" else "block")).sum())
        bounds.append(Bound(budget.kind, budget.category, budget.share, len(own), wrong))
    return bounds


def choose_thresholds(
    rules: Rulebook, tune: Labelled, tested: Labelled, tolerance: Tolerance, ordinary_peak: float | None
) -> ModerationSpec:
    """`ordinary_peak` is the risk that the riskiest passage of a long harmless text tends to stay below."""
    missed, blocked, *severe = budgets_of(rules.spec)
    own = _held_thresholds(rules, tune)
    rules = replace(rules, spec=rules.spec.model_copy(update={"category_thresholds": dict(own)}))

    def below(posts: Labelled, budget: Budget, values: Array, most: Tolerance) -> float | None:
        chosen = values[budget.posts(posts.truth, rules.categories)]
        limit = _first_error_too_many(chosen, most(budget, len(chosen)))
        return max(_GRID[limit >= _GRID].tolist(), default=None)

    def risks(posts: Labelled) -> Array:
        return np.where(rules.may_allow(posts.readings), posts.readings.risk, np.inf)

    allow = below(tested, missed, risks(tested), tolerance)
    # A category is tested under an allow threshold that owes nothing to the certify posts.
    cap = below(tune, replace(missed, share=_SLACK * missed.share), risks(tune), estimated) or 1.0
    for budget in severe:
        name = budget.category or ""
        scores = np.where(
            risks(tested) < cap, tested.readings.scores[:, rules.categories.index(name)], np.inf
        )
        threshold = below(tested, budget, scores, tolerance)
        allow = None if allow is None or threshold is None else min(allow, cap)
        if threshold is not None and threshold < _GRID[-1]:
            own[name] = min(threshold, own.get(name, rules.held_from if name in rules.held else 1.0))

    clean = rules.block_risk(tested.readings)[blocked.posts(tested.truth, rules.categories)]
    limit = -_first_error_too_many(-clean, tolerance(blocked, len(clean)))
    block = min(_GRID[limit < _GRID].tolist(), default=None)
    # Thresholds that cross, or that have no partner, give up their spare room as far as even odds.
    if block is not None and (allow is None or allow > block):
        block = max(block, min(0.5, allow or 0.5))
        allow = allow and block
    elif allow is not None and block is None:
        allow = min(allow, 0.5)
    passage = _passage_threshold(allow, block, ordinary_peak)
    chosen = {"allow_below": allow, "block_from": block, "passage_below": passage, "category_thresholds": own}
    return rules.spec.model_copy(update=chosen)


def _first_error_too_many(values: Array, most: int) -> float:
    """At most `most` of the values are below this."""
    return -np.inf if most < 0 else np.inf if most >= len(values) else float(np.sort(values)[most])


def _held_thresholds(rules: Rulebook, tune: Labelled) -> dict[str, float]:
    """For each held category, the score that all of its posts reach but for the share that may be missed."""
    found = {}
    for at, name in enumerate(rules.categories):
        scores = tune.readings.scores[tune.truth[:, 1 + at] == YES, at]
        share = rules.spec.category_max_missed.get(name, rules.spec.max_missed)
        if name in rules.held and len(scores) * share >= 1:
            found[name] = min(_first_error_too_many(scores, int(len(scores) * share)), rules.held_from)
    return found


def _passage_threshold(allow: float | None, block: float | None, ordinary: float | None) -> float | None:
    """Half way, in log odds, from a harmless text's riskiest passage to a post that would be blocked.

    The room below allows for chance, and the room above for a post that its neighbours dilute. Where
    there is not room for both, the second wins.
    """
    if allow is None or ordinary is None:
        return None
    if block is None:
        return max(allow, ordinary)
    half_way = (logit(max(ordinary, _GRID[0])) + logit(block)) / 2
    return round(float(expit(min(half_way, logit(block) - _DILUTION))), 6)
