"""One fit: the shortlist, then each tier in turn on the messages that reach it, then the thresholds."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from triage_router.fitting.budgets import Budgets
from triage_router.fitting.material import Material
from triage_router.fitting.reach import Case, check_failures, first_reaching
from triage_router.fitting.split import tuners
from triage_router.models.base.tier import Query, Tier, Training, fold_of
from triage_router.policies.base.progress import Progress
from triage_router.policies.base.results import Result
from triage_router.policies.base.vocabulary import Label, Sample
from triage_router.policies.proof.calibration import Array
from triage_router.policies.proof.pooling import Pooling
from triage_router.policies.spec.policy_file import render_policy
from triage_router.policies.spec.section import digest
from triage_router.policies.spec.tiers import TierSpec
from triage_router.policies.state import State
from triage_router.routing.cascade import BATCH, Cascade, batched
from triage_router.shortlist.encoder.export import prepare_encoder
from triage_router.shortlist.encoder.pruning import prune
from triage_router.shortlist.entries import Entries
from triage_router.shortlist.index import Shortlist
from triage_router.shortlist.linear import is_long
from triage_router.store.dataset import Dataset, store_unlabelled
from triage_router.store.folder import RouterFolder, commit, write_version
from triage_router.store.manifest import FittedTier, Gain, Manifest, new_version, now
from triage_router.store.plan import check_labels

Own = TypeVar("Own", bound=Cascade)

_LANGUAGE_BATCH = 32
_TIMED = 32


@dataclass(frozen=True)
class Earlier:
    """The version before, whose embeddings and tuned models a refit can use again."""

    cascade: Cascade
    identities: Mapping[str, str | None]
    keep_tuning: bool


class Fit(ABC, Generic[Own]):
    """A task's subclass calibrates the scores, and says which messages go on to each tier."""

    most_tuned: ClassVar[int | None] = None
    indexes_examples: ClassVar[bool] = True
    """Whether the shortlist holds the examples, beside the labels' names and descriptions."""

    cascade: Own
    """It grows a tier at a time."""

    def __init__(
        self, material: Material, path: Path, progress: Progress, earlier: Earlier | None = None
    ) -> None:
        """`path` is an empty folder, which gets the whole router."""
        self.material, self.path, self.progress, self.earlier = material, path, progress, earlier
        self.version = new_version()
        self.out = path / "versions" / self.version
        self.policy = material.policy.as_version(self.version)
        """With what the fit has chosen so far."""
        self.names = [label.name for label in material.labels]
        self.fitted: dict[str, FittedTier] = {}
        self.tune: list[Case] = []
        self.certify: list[Case] = []

    @abstractmethod
    def new_cascade(self, shortlist: Shortlist) -> Own:
        """It has no tier yet."""

    @abstractmethod
    def calibrate(
        self, position: int, cases: Sequence[Case], results: Sequence[Result]
    ) -> tuple[Pooling, Gain]:
        """Fits the tier's weight on its tune results, and puts that into `cascade`."""

    @abstractmethod
    def ceiling(self, position: int, certify_calls: int | None) -> float | None:
        """Settles which messages go on to a later tier. Returns the confidence below which they do, if any."""

    @abstractmethod
    def after_first_tier(self) -> None: ...

    @abstractmethod
    def scores(self, cases: Sequence[Case]) -> dict[str, Array]:
        """All that is needed to replay any thresholds over these messages."""

    @abstractmethod
    def save(self) -> dict[str, Any]:
        """Writes the task's own files, and returns its fields of the manifest."""

    def before_tiers(self) -> None:
        """Fits the stages that come before the first tier."""
        return

    def before_later_tier(self, position: int) -> None:
        return

    def guesses(self, names: Callable[[], Shortlist], known: dict[str, Array]) -> Sequence[Sample]:
        """What stands in for examples where there are none. `names` builds a shortlist of the labels alone."""
        return ()

    def tokens(self, position: int, tier: Tier, queries: Sequence[Query]) -> tuple[float, float]:
        return tier.tokens(queries)

    def with_candidates(self, cases: Sequence[Case]) -> Sequence[Case]:
        """Training cases as they stand before the first tier, scored as if they had not trained."""
        return cases

    def allowance(self, spec: TierSpec) -> tuple[int | None, int | None]:
        return spec.fit_allowance()

    @staticmethod
    def rescore(
        cascade: Cascade, folder: RouterFolder, tune: Sequence[Sample], samples: Sequence[Sample]
    ) -> None:
        """In a quick refit, writes what the task stores of its held-out messages beside their scores."""
        return

    def finish(self, folder: RouterFolder) -> None:
        """The router is whole."""
        return

    def run(self, budgets: Budgets) -> RouterFolder:
        material = self.material
        check_labels(self.policy, self.names, "The policy")
        self.out.mkdir(parents=True)
        self.cascade = self.new_cascade(self._build_shortlist())
        self.tune = self._cases(tuners(material.data.train)[: self.most_tuned])
        self.certify = self._cases(material.data.certify)
        self.before_tiers()
        self._fit_tier(0)
        self.after_first_tier()
        for position in range(1, len(self.policy.tiers)):
            self.before_later_tier(position)
            self._fit_tier(position)

        self.progress.start("Certifying" if self.certify else "Setting thresholds")
        split = material.certify_split or digest(sorted(sample.text for sample in material.data.certify))
        manifest = Manifest(
            version=self.version,
            created=now(),
            seed=material.seed,
            policy=self.policy,
            labels=tuple(material.labels),
            tiers=self.fitted,
            text_columns=material.columns.texts,
            label_column=material.columns.label,
            exclusive_columns=material.columns.exclusive,
            examples=material.rows,
            certify_split=split if self.certify else None,
            estimate=material.estimate,
            dates=_dates(material.data),
            **self.save(),
        )
        material.data.write(self.out)
        store_unlabelled(self.out, material.unlabelled)
        folder = write_version(
            self.path, manifest, {"tune": self.scores(self.tune), "certify": self.scores(self.certify)}
        )
        policy, evidence = (
            (self.policy, budgets.unproven(folder)) if material.by_hand else budgets.certify(folder, {})
        )
        commit(self.path, render_policy(policy), evidence)
        self.finish(folder := RouterFolder.open(self.path))
        return folder

    def _build_shortlist(self) -> Shortlist:
        labels, spec, progress = self.material.labels, self.policy.shortlist, self.progress
        examples = self.material.data.train if self.indexes_examples else []

        def gather(examples: Sequence[Sample]) -> Entries:
            return Entries.gather(
                [Label(label.name, label.description) for label in labels],
                {label.name: label.wording for label in labels},
                examples,
                [sample.group for sample in examples],
            )

        progress.start(f"Loading {spec.encoder}")
        old = self.earlier.cascade.shortlist if self.earlier else None
        encoder = old.encoder if old else prepare_encoder(spec.encoder, spec.prefix, spec.runtime, progress)
        if spec.prune and not old and not is_long(texts := [it.text for it in examples]):
            encoder = prune(encoder, texts, self.out / "encoder", progress)
        known = dict(zip(old.excerpts, old.space.layers, strict=True)) if old else {}
        entries = gather(examples or self.guesses(lambda: Shortlist.build(encoder, gather([]), known), known))
        linear = bool(examples) and self.policy.tiers[0].reads_ngrams
        # The certificate must count messages as they will be read, and format 1 kept each as one line.
        structured = all(sample.message for sample in self.material.data.samples)
        if not structured:
            entries = replace(
                entries, examples_given=[it and replace(it, parts=None) for it in entries.examples_given]
            )
            progress.note(
                "An earlier release stored these examples as single lines, so messages are still read that way. "
                "To have subjects read apart and logs left out, fit again from the examples."
            )
        shortlist = Shortlist.build(encoder, entries, known, progress, linear=linear, structured=structured)
        shortlist.save(self.out)
        stored = zip(entries.texts, entries.label.tolist(), entries.group.tolist(), strict=True)
        self._entry_of = {
            (text, self.names[label], group): at for at, (text, label, group) in enumerate(stored)
        }
        return shortlist

    def _cases(self, samples: Sequence[Sample]) -> list[Case]:
        return [
            Case(self.cascade.admit_sample(it), it, self._entry_of.get((it.text, it.label, it.group)))
            for it in samples
        ]

    def _fit_tier(self, position: int) -> None:
        spec = self.policy.tiers[position]
        tune_calls, certify_calls = self.allowance(spec)
        ceiling = None
        if position:
            before, ceiling = self.policy.tiers[position - 1].name, self.ceiling(position, certify_calls)
            self.fitted[before] = replace(self.fitted[before], ceiling=ceiling)
        if spec.unseen_share and spec.learns_from(self.material.labels):
            self.tune = [case for case in self.tune if case.sample.draw < spec.unseen_share]
        self.tune, tuned = first_reaching(self.tune, position, ceiling, tune_calls)
        self.certify, certified = first_reaching(self.certify, position, ceiling, certify_calls)
        cases = [self.tune[at] for at in tuned]

        training = self._training(position, cases, len(tuned) + len(certified))
        training.folder.mkdir(parents=True)
        tier = self.cascade.kind(spec).fit(spec, training)
        tier.save(training.folder)
        folds = tier.folds(spec, training)
        self.cascade = replace(self.cascade, tiers=[*self.cascade.tiers, tier])

        self.progress.start(f"Scoring with {spec.name}", training.messages)
        results = self._score_tune(spec, folds, cases, training.tune)
        pooling, gain = self.calibrate(position, cases, results)
        for at, case, result in zip(tuned, cases, results, strict=True):
            self.tune[at] = replace(case, state=self.cascade.advance(case.state, result))
        ms = self._score_certify(position, certified)
        if not certified and not spec.language_model:
            # Tune messages may have been scored from stored vectors, which says nothing of a new message's cost.
            started = time.perf_counter()
            timed = self.cascade.step([case.state for case in cases[:_TIMED]], position)
            ms = (time.perf_counter() - started) * 1000 / len(timed) if timed else 0.0
        tokens = self.tokens(position, tier, training.tune)
        self.fitted[spec.name] = FittedTier(
            pooling, replace(gain, ms=tier.ms or ms), tier.identity(), findings=tier.findings, tokens=tokens
        )

    def _training(self, position: int, cases: Sequence[Case], messages: int) -> Training:
        spec, earlier = self.policy.tiers[position], self.earlier
        asked = self.material.teacher.identity if spec.falls_back else None

        def queries(cases: Sequence[Case]) -> list[Query]:
            return [self.cascade.query(case.state, position, None, case.entry) for case in cases]

        return Training(
            self.material.labels,
            self.cascade.shortlist,
            self.out / "tiers" / spec.name,
            identity=earlier.identities.get(spec.name) if earlier else asked,
            policy=self.policy,
            samples=[
                sample for sample in self.material.data.train if sample.draw >= (spec.unseen_share or 0)
            ],
            queries=lambda samples: queries(self.with_candidates(self._cases(samples))),
            tune=queries(cases),
            messages=messages,
            seed=self.material.seed,
            progress=self.progress,
            earlier=earlier.cascade.tiers[position] if earlier else None,
            keep_tuning=bool(earlier and earlier.keep_tuning),
        )

    def _score_tune(
        self, spec: TierSpec, folds: Sequence[Tier], cases: Sequence[Case], queries: Sequence[Query]
    ) -> list[Result]:
        results: dict[int, Result] = {}
        for fold, model in enumerate(folds):
            own = [at for at, case in enumerate(cases) if fold_of(case.sample, len(folds)) == fold]
            for chunk in batched(own, _batch(spec)):
                results.update(zip(chunk, model.score([queries[at] for at in chunk]), strict=True))
                self.progress.advance(len(chunk))
                check_failures(spec.name, list(results.values()), len(cases))
        return [results[at] for at in range(len(cases))]

    def _score_certify(self, position: int, places: list[int]) -> float:
        """Certify messages take the very path that routed ones do. Returns the milliseconds for each."""
        spec, started = self.policy.tiers[position], time.perf_counter()
        done: list[State] = []
        for chunk in batched(places, _batch(spec)):
            done += self.cascade.step([self.certify[at].state for at in chunk], position)
            self.progress.advance(len(chunk))
            check_failures(spec.name, done, len(places))
        for at, state in zip(places, done, strict=True):
            self.certify[at] = replace(self.certify[at], state=state)
        return (time.perf_counter() - started) * 1000 / len(places) if places else 0.0


def _batch(spec: TierSpec) -> int:
    server = spec.model_server
    return _LANGUAGE_BATCH * (len(server.urls) * 4 if server else 1) if spec.language_model else BATCH


def _dates(data: Dataset) -> dict[str, tuple[date, date]]:
    times = {"train": [it.real_time for it in data.train], "certify": [it.real_time for it in data.certify]}
    days = {
        part: [datetime.fromtimestamp(it, UTC).date() for it in own if it is not None]
        for part, own in times.items()
    }
    return {part: (min(own), max(own)) for part, own in days.items() if own}
