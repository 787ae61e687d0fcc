"""The cascade, with one yes-or-no question for each category."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit, logit

from triage_router.models.base.tier import Candidate, Query, Tier
from triage_router.models.categories.head import VIEW, Reading
from triage_router.policies.advance import fail
from triage_router.policies.base.results import Failure, Result, Scores
from triage_router.policies.proof.calibration import Array
from triage_router.policies.spec.tiers import TierSpec
from triage_router.policies.state import Action, Assessment, State, Step
from triage_router.reading.prepare import Prepared
from triage_router.routing.cascade import Cascade
from triage_router.routing.decision import SUGGESTIONS, Decision, Suggestion
from triage_router.shortlist.features import Features
from triage_router.store.folder import RouterFolder
from triage_router.tasks.moderation.rule import Readings, Rulebook
from triage_router.tasks.moderation.stored import Fitted
from triage_router.tasks.moderation.tiers import CategoryTier, QuestionTier

_DIGITS = 6
_UNKNOWN_URGENCY = 0.5


@dataclass(frozen=True, kw_only=True)
class ModerationCascade(Cascade):
    """Every category is scored, so the shortlist holds only the encoder and the categories' descriptions."""

    fitted: Fitted

    @classmethod
    def kind(cls, spec: TierSpec) -> type[Tier]:
        return QuestionTier if spec.language_model else CategoryTier

    @classmethod
    def load_parts(cls, folder: RouterFolder) -> dict[str, Any]:
        return {"fitted": Fitted.read(folder)}

    @cached_property
    def rules(self) -> Rulebook:
        return self.fitted.rules(self.plan.policy, self.labels)

    @cached_property
    def clean(self) -> str:
        return self.rules.spec.clean_label or ""

    @cached_property
    def asked(self) -> tuple[Candidate, ...]:
        return tuple(
            Candidate(it.name, it.wording, it.description) for it in self.labels if it.name != self.clean
        )

    def enter(self, prepared: Prepared, name: str | None, revision: str) -> State:
        state = super().enter(prepared, name, revision)
        action: Action = "review"
        if state.decided:
            action = "allow" if state.candidates[0] == self.clean else "block"
        head_start = _UNKNOWN_URGENCY * self.rules.spec.head_start_minutes * 60
        return replace(state, assessment=Assessment(action, head_start=head_start))

    def query(
        self, state: State, position: int, features: Features | None = None, example: int | None = None
    ) -> Query:
        """A language model reads only the riskiest window."""
        window = (state.assessment or Assessment()).window
        return Query(state.text[slice(*window)] if position else state.text, self.asked)

    def nearest_examples(self, state: State, names: Sequence[str], count: int) -> None:
        """Examples of violations are not for handing out."""

    def decision(self, state: State, certificate: str | None) -> Decision:
        found, ranked = state.assessment or Assessment(), state.candidates[:SUGGESTIONS]
        return replace(
            Decision.of(state, certificate),
            candidates=tuple(map(Suggestion, ranked, map(math.exp, state.logs))),
            action=found.action,
            risk=found.risk,
            scores=found.scores,
            head_start=found.head_start,
            unjudged=tuple(self.fitted.unlearned),
        )

    def advance(self, state: State, result: Result, ms: float = 0.0) -> State:
        if not isinstance(result, Scores) or not np.isfinite(result.views[VIEW]).all():
            failure = result if isinstance(result, Failure) else Failure("invalid_reply", "no finite scores")
            return fail(state, failure, self.plan, ms)
        name, earlier = self.plan.policy.tiers[len(state.steps)].name, state.assessment or Assessment()
        odds = np.array(result.views[VIEW])
        if isinstance(result, Reading):
            earlier = replace(earlier, peak=round(float(expit(result.peak)), _DIGITS), window=result.window)
            earlier = replace(earlier, well_meant=result.well_meant)
            state = replace(state, readable=result.readable)
        else:
            constant, carry, weight = np.array(
                self.fitted.poolings.get(name, [self.fitted.unfitted_pooling])
            ).T
            odds = constant + carry * self.odds_so_far(state) + weight * odds
        risk, *chances = expit(odds).round(_DIGITS).tolist()
        # No category is likelier than any at all, but the risk knows nothing of those without examples.
        scores = {
            category: chance if category in self.fitted.unlearned else min(chance, risk)
            for category, chance in zip(self.fitted.categories, chances, strict=True)
        }
        assessment = replace(
            earlier, risk=risk, scores=scores, head_start=self._head_start(risk, scores, earlier.peak, state)
        )
        step = Step(name, self.clean, 0.0, None, ms, result.unread)
        return self.settle(replace(state, assessment=assessment, steps=(*state.steps, step)))

    def odds_so_far(self, state: State) -> Array:
        found = state.assessment or Assessment()
        chances = [found.risk or 0.0, *(found.scores[name] for name in self.fitted.categories)]
        return np.asarray(logit(np.clip(chances, 10**-_DIGITS, 1 - 10**-_DIGITS)))

    def settle(self, state: State) -> State:
        """Decides, passes on or sends to review a state that a tier has just scored."""
        rules, found = self.rules, state.assessment or Assessment()
        readings, risk = Readings.of([state], rules.categories), found.risk or 0.0
        (action,), (if_on,) = rules.actions(readings).tolist(), rules.actions_if_on(readings).tolist()
        reason: str | None = "confident"
        if not readings.whole[0]:
            reason = "too_long" if state.unread else "unreadable"
        elif len(state.steps) < len(self.plan.policy.tiers) and rules.asks_more(risk):
            action, if_on, reason = "review", "review", None
        elif action == "review":
            reason = "label_held" if if_on != action or rules.is_held(readings)[0] else "unsure"
            if reason == "unsure" and found.well_meant and risk >= (rules.spec.block_from or math.inf):
                reason = "may_be_harmless"

        chances = {self.clean: round(1 - risk, _DIGITS), **found.scores}
        ranked = sorted(chances, key=lambda label: -chances[label])
        named = rules.categories[rules.named(readings)[0]]
        if if_on != "review":
            first = self.clean if if_on == "allow" else named
            ranked.sort(key=lambda label: (label != first, label == self.clean))
        if not self.fitted.suggests_clean and if_on != "allow":
            ranked.remove(self.clean)
        threshold = rules.spec.allow_below if ranked[0] == self.clean else rules.spec.block_from
        if threshold is not None and ranked[0] == self.clean:
            threshold = round(1 - threshold, _DIGITS)
        confidence = chances[self.clean] if ranked[0] == self.clean else risk
        if threshold is not None and ranked[0] in rules.spec.category_block_from:
            threshold, confidence = rules.spec.category_block_from[ranked[0]], chances[ranked[0]]
        if if_on == "review" and self.plan.policy.helpdesk:
            # A helpdesk takes a confidence that reaches its threshold for a decision that waits to be turned on.
            threshold = None
        step = replace(state.steps[-1], label=ranked[0], confidence=confidence, threshold=threshold)
        return replace(
            state,
            candidates=tuple(ranked),
            logs=tuple(math.log(max(chances[label], 1e-12)) for label in ranked),
            confidence=confidence,
            steps=(*state.steps[:-1], step),
            reason=reason,
            assessment=replace(found, action=action),
        )

    def _head_start(self, risk: float, scores: dict[str, float], peak: float, state: State) -> float:
        spec = self.rules.spec
        severity = {name: spec.severity.get(name, 1.0) for name in scores}
        urgency = max(severity[name] * score for name, score in scores.items()) / max(severity.values())
        if self.fitted.risk_orders_review:
            urgency = max(urgency, risk * min(severity.values()) / max(severity.values()))
        if state.unread or not state.readable or peak >= (spec.passage_below or 1):
            urgency = max(urgency, _UNKNOWN_URGENCY)
        return round(urgency * spec.head_start_minutes * 60, 3)
