"""The cascade for one label: the early exit, the shortlist, and then tiers that score its candidates."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from triage_router.models.base.tier import Candidate, Query
from triage_router.models.early_exit import WordStage
from triage_router.models.novelty import Novelty
from triage_router.policies.advance import advance, early_thresholds, own_answer
from triage_router.policies.base.results import Choice, Result, Scores
from triage_router.policies.proof.calibration import Array, top_candidates
from triage_router.policies.proof.early_exit import Reading
from triage_router.policies.proof.pooling import Pooling
from triage_router.policies.state import State
from triage_router.routing.cascade import Cascade, on_waiting
from triage_router.shortlist.documents import Document
from triage_router.shortlist.features import Features
from triage_router.shortlist.index import Lookup
from triage_router.store.folder import RouterFolder
from triage_router.tasks.label.cuts import check_cuts


@dataclass(frozen=True, kw_only=True)
class LabelCascade(Cascade):
    pooling: Pooling = field(default_factory=Pooling)
    """The weights of the shortlist's views."""
    size: int = 0
    words: WordStage | None = None
    novelty: Novelty | None = None

    @classmethod
    def load_parts(cls, folder: RouterFolder) -> dict[str, Any]:
        manifest = folder.manifest
        return {
            "pooling": manifest.shortlist,
            "size": folder.plan.policy.shortlist.size or manifest.shortlist_size,
            "words": WordStage.load(folder.version_path, manifest.names) if manifest.early else None,
            "novelty": Novelty.load(folder.version_path),
        }

    @cached_property
    def _candidates(self) -> dict[str, Candidate]:
        return {each.name: Candidate(each.name, each.wording, each.description) for each in self.labels}

    @cached_property
    def _early_thresholds(self) -> Array:
        return early_thresholds(self.plan, list(self.place))

    @cached_property
    def _without_exit(self) -> "LabelCascade":
        return replace(self, words=None)

    def begin(self, states: Sequence[State]) -> list[State]:
        """The stages run together, so that a text is read and embedded once at most."""
        policy, reader, in_full = self.plan.policy, self.shortlist.reader, self._without_exit._begin
        return on_waiting(states, lambda waiting: check_cuts(waiting, policy, reader, self._begin, in_full))

    def _begin(self, states: Sequence[State]) -> list[State]:
        started = time.perf_counter()
        messages = [self.shortlist.reader.document(state.text, state.parts) for state in states]
        return self.first_tier(states, messages, self.shortlist.read(messages), started)

    def first_tier(
        self,
        states: Sequence[State],
        messages: Sequence[Document],
        reading: Reading | None,
        started: float,
        embedded: Sequence[Features] = (),
    ) -> list[State]:
        """`embedded` holds every message's features, where something else has needed them already."""
        policy, count = self.plan.policy, len(states)
        # With no threshold, scores are being gathered, and the exit may be turned on over them later.
        if (
            reading
            and self.words
            and self.plan.early
            and (policy.early_exit or policy.tiers[0].threshold is None)
        ):
            blended = self.words.score([it.body for it in messages], reading, self.plan.early)
            states = self.exit_early(states, blended, (time.perf_counter() - started) * 1000 / len(states))
            left = [at for at, state in enumerate(states) if state.reason is None]
            reading, messages = reading.take(left), [messages[at] for at in left]
            embedded = embedded and [embedded[at] for at in left]

        def with_encoder(waiting: list[State]) -> list[State]:
            read_at = time.perf_counter()
            features = embedded or self.shortlist.features(messages, reading=reading)
            ranked = self.rank(waiting, self.look_up(features), [it.readable for it in features])
            seconds = (read_at - started) / count + (time.perf_counter() - read_at) / len(waiting)
            return self.ask(ranked, 0, features, seconds * 1000)

        return on_waiting(states, with_encoder)

    def log_odds(self, states: Sequence[State], label: str) -> list[float]:
        """By the first tier, or by the shortlist alone where that tier is a language model."""
        features = self.shortlist.features(
            [self.shortlist.reader.document(it.text, it.parts) for it in states]
        )
        states = self.rank(states, self.look_up(features), [True] * len(states))
        if not self.plan.policy.tiers[0].language_model:
            states = self.ask(states, 0, features)
        logs = [dict(zip(it.candidates, it.logs, strict=True)) for it in states]
        return [own.pop(label, min(own.values())) - np.logaddexp.reduce([*own.values()]) for own in logs]

    def exit_early(self, states: Sequence[State], reading: Reading, ms: float = 0.0) -> list[State]:
        assert self.words is not None
        return self.words.advance(
            states, reading, self.plan, self._early_thresholds, self.size, self.doubts, ms
        )

    def doubts(self, state: State, label: str) -> bool:
        """Whether the message has a negation, or a telling word, that the label's examples never had."""
        return bool(
            self.novelty and self.novelty.doubts(state.text, self.place[label], self.shortlist.encoder)
        )

    def look_up(self, features: Sequence[Features], examples: Sequence[int] | None = None) -> Lookup:
        return self.shortlist.look_up(
            features, self.place.get(self.plan.policy.out_of_scope.label or ""), examples
        )

    def rank(self, states: Sequence[State], lookup: Lookup, readable: Sequence[bool]) -> list[State]:
        """Gives each state its candidates."""
        weighted = [self.pooling.weight(name) * view.astype(float) for name, view in lookup.views.items()]
        order, logs, outside = top_candidates(np.sum(weighted, axis=0), self.size)
        columns = (np.take_along_axis(lookup.labels, order, 1), logs, outside, lookup.familiarity)
        return [
            replace(
                state,
                candidates=tuple([self.labels[place].name for place in places]),
                logs=tuple(own),
                outside=left,
                familiarity=familiarity,
                readable=can_read,
                confidence=math.exp(own[0]) * (1 - left),
            )
            for state, can_read, places, own, left, familiarity in zip(
                states, readable, *(column.tolist() for column in columns), strict=True
            )
        ]

    def advance(self, state: State, result: Result, ms: float = 0.0) -> State:
        position = len(state.steps)
        if self.plan.policy.tiers[position].falls_back and isinstance(result, Scores):
            result = Choice(own_answer(result, self.shown(state, position), Pooling()), result.unread)
        return advance(state, result, self.plan, ms, partial(self.doubts, state))

    def shown(self, state: State, position: int) -> Sequence[str]:
        """A fallback gets every label where it has room, in a fixed order, so that its answer is its own."""
        spec = self.plan.policy.tiers[position]
        names = state.candidates[: spec.candidates_shown]
        if not spec.falls_back:
            return names
        return sorted(self.place if len(self.place) <= (spec.candidates_shown or 0) else names)

    def query(
        self, state: State, position: int, features: Features | None = None, example: int | None = None
    ) -> Query:
        spec = self.plan.policy.tiers[position]
        names = self.shown(state, position)
        candidates = [self._candidates[name] for name in names]
        if spec.examples_shown:
            nearest = self.nearest_examples(state, names, spec.examples_shown, example)
            candidates = [
                replace(each, examples=texts) for each, texts in zip(candidates, nearest, strict=True)
            ]
        return Query(state.text, tuple(candidates), features, example, state.parts)

    def nearest_examples(
        self, state: State, names: Sequence[str], count: int, example: int | None = None
    ) -> list[tuple[str, ...]]:
        shortlist = self.shortlist
        if not any(label.examples for label in self.labels):
            # Any that the shortlist holds are the router's own guesses.
            return [()] * len(names)
        vector = (
            shortlist.encoder.encode(
                [shortlist.excerpt(shortlist.reader.document(state.text, state.parts))]
            ).vectors[0]
            if example is None
            else shortlist.vectors[example]
        )
        return [shortlist.nearest_examples(vector, self.place[name], count, example) for name in names]
