"""What the commands print about a moderation router."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

from triage_router.fitting.budgets import Given
from triage_router.policies.base.phrases import paragraphs, percent, table, wrap
from triage_router.policies.base.progress import Progress
from triage_router.policies.evidence import Bound
from triage_router.policies.proof.certification import RISK, interval
from triage_router.policies.spec.moderation import ModerationSpec
from triage_router.reading.files.examples import ExampleSet
from triage_router.routing.columns import Column, decision_columns
from triage_router.routing.decision import Decision
from triage_router.store.folder import RouterFolder
from triage_router.tasks.base.task import (
    Answer,
    Measuring,
    Report,
    how_to_apply,
    policy_facts,
)
from triage_router.tasks.moderation.budgets import BUDGETS, Outcome, errors_of, fate, subject
from triage_router.tasks.moderation.cases import (
    Treatment,
    describe_cases,
    run_cases,
    stored_cases,
    swap_identities,
)
from triage_router.tasks.moderation.evaluation import Evaluation, Traffic, evaluate
from triage_router.tasks.moderation.stored import Fitted, rules_of, spec_of
from triage_router.tasks.moderation.summary import coverage, load_line, shown, standing, summarise
from triage_router.tasks.moderation.thresholds import risk_each

_THRESHOLDS = {"allow_below", "block_from", "passage_below", "category_thresholds", "ask_between"}


class ModerationReport(Report):
    standing = staticmethod(standing)
    summary = staticmethod(summarise)
    coverage = staticmethod(coverage)

    def thresholds(self, folder: RouterFolder) -> Answer:
        """The cases are left out, since their texts may be harmful."""
        policy, fitted, (split, outcome) = folder.plan.policy, Fitted.read(folder), BUDGETS.observed(folder)
        spec = spec_of(policy)
        tests = {
            "split": split,
            "risk": RISK,
            "risk_each": risk_each(spec),
            "certify_uses": folder.certify_uses,
        }
        data = policy_facts(folder, standing(folder)) | {
            "moderation": spec.model_dump(exclude={"must_allow", "must_hold"})
            | {"categories": fitted.categories, "unlearned": fitted.unlearned},
            "tiers": [tier.model_dump(include={"name", "kind"}) for tier in policy.tiers],
            "held": sorted(rules_of(folder).held),
            "evidence": outcome and tests | _as_plain(outcome),
        }
        counts = f"On the {split} posts\n{_bounds(outcome.bounds)}" if outcome else ""
        return Answer(data, paragraphs(summarise(folder), _thresholds(spec), counts))

    def what_if(self, folder: RouterFolder, given: Given) -> Answer:
        likely = BUDGETS.what_if(folder, given)
        opening = wrap(f"On the tune posts, {load_line(likely)}")
        return Answer(
            _as_plain(likely) | likely.spec.model_dump(include=_THRESHOLDS),
            paragraphs(opening, _thresholds(likely.spec), _bounds(likely.bounds), how_to_apply(folder)),
        )

    def evaluate(
        self,
        folder: RouterFolder,
        cascade: Any,
        found: ExampleSet,
        trained_on: int,
        asked: Measuring,
        progress: Progress,
    ) -> Answer:
        result = evaluate(cascade, cascade.rules, found.examples, found.slices, asked.prevalence, progress)
        progress.start("Swapping identities")
        identities, cases = swap_identities(cascade), run_cases(cascade)
        data = _as_plain(result.outcome) | {
            name: it for name, it in asdict(result).items() if name not in ("outcome", "mistakes")
        }
        data["slices"] = {value: _as_plain(own) for value, own in result.slices.items()}
        data["identities"] = {term: asdict(own) for term, own in identities.items()}
        data["cases"] = [asdict(case) | {"passed": case.passed} for case in cases]
        if asked.html:
            from triage_router.evaluation.report.page import render, write_report

            facts = {
                "result": result,
                "errors": [(it, *interval(it.wrong, it.messages)) for it in errors_of(result.outcome.bounds)],
                "identities": _alike(identities),
                "mistakes": result.mistakes,
                "cases": describe_cases(cases),
                "trained_on": trained_on,
                "by": asked.layout.by,
            }
            write_report(
                asked.html, render("moderation.html", folder, standing(folder), asked.source, **facts)
            )
        return Answer(
            data,
            paragraphs(*_sections(result, asked.layout.by), _identities(identities), describe_cases(cases)),
        )

    def csv_columns(self, folder: RouterFolder) -> list[Column]:
        scores = [
            Column(f"{name}_score", partial(_score, name), float) for name in Fitted.read(folder).categories
        ]
        return [
            *decision_columns("action", "label", "risk", "tier", "reason", "unread", "detail", "rule"),
            *scores,
        ]

    def checks_pass(self, folder: RouterFolder) -> bool:
        return all(case.passed for case in stored_cases(folder) or ())


def _score(category: str, decision: Decision) -> float | None:
    return (decision.scores or {}).get(category)


def _as_plain(outcome: Outcome) -> dict[str, Any]:
    return {name: value for name, value in asdict(outcome).items() if name != "spec"}


def _thresholds(spec: ModerationSpec) -> str:
    rows = [
        ("allow a risk below", spec.allow_below),
        ("and a long post's riskiest passage below", spec.passage_below or spec.allow_below),
        *((f"and a score for {name} below", value) for name, value in spec.category_thresholds.items()),
        ("block a risk from", spec.block_from),
        *(
            (f"but block for {name} from a score of", value)
            for name, value in spec.category_block_from.items()
        ),
    ]
    return table(("threshold", "value"), [(name, "never" if it is None else f"{it:g}") for name, it in rows])


def _bounds(bounds: Sequence[Bound]) -> str:
    def measured(bound: Bound) -> str:
        low, high = interval(bound.wrong, bound.posts)
        return f"{bound.wrong / bound.posts:.1%} ({low:.1%} to {high:.1%})" if bound.posts else "-"

    rows = [
        (
            f"{subject(it)} {fate(it)}",
            f"{it.wrong:,} of {it.posts:,}",
            measured(it),
            percent(it.budget),
        )
        for it in bounds
    ]
    return table(("error", "posts", "share (95% interval)", "budget"), rows)


def _sections(result: Evaluation, by: str | None) -> list[str]:
    categories = [
        (
            name,
            f"{it.posts:,} of {it.known:,}",
            shown(it.allowed),
            shown(it.blocked),
            "-" if it.average_precision is None else f"{it.average_precision:.3f}",
            f"{it.calibration_error:.3f}",
        )
        for name, it in [("(any)", result.risk), *result.categories.items()]
    ]
    slices = [
        (
            value or "(empty)",
            it.posts,
            shown(it.review),
            *(f"{own.wrong} of {own.posts}" for own in it.bounds[:2]),
        )
        for value, it in result.slices.items()
    ]
    unknown = result.unknown_labels
    return [
        wrap(load_line(result.outcome)),
        _bounds(result.outcome.bounds),
        _traffic(result.traffic) if result.traffic else "",
        table(
            ("category", "posts", "allowed", "blocked", "average precision", "calibration error"), categories
        ),
        table(("reason", "posts"), result.reasons.items()),
        table((by or "", "posts", "review", "missed", "clean blocked"), slices) if slices else "",
        table(("label that the router lacks, counted as a violation", "posts"), unknown.items())
        if unknown
        else "",
    ]


def _traffic(traffic: Traffic) -> str:
    rows = [
        ("allow", shown(traffic.allowed), traffic.violations_among_allowed),
        ("review", shown(traffic.review), traffic.review_precision),
        ("block", shown(traffic.blocked), traffic.block_precision),
    ]
    return f"If {percent(traffic.prevalence)} of posts are violations\n" + table(
        ("action", "of all posts", "violations among them"),
        [(action, pile, "-" if part is None else f"{part:.2%}") for action, pile, part in rows],
    )


def _alike(identities: dict[str, Treatment]) -> list[tuple[tuple[float, float], list[str]]]:
    """The terms by their shares blocked and reviewed, with the worst treated first."""
    alike: dict[tuple[float, float], list[str]] = {}
    for term, own in identities.items():
        alike.setdefault((own.blocked, own.review), []).append(term + " (baseline)" * own.baseline)
    return sorted(alike.items(), reverse=True)


def _identities(identities: dict[str, Treatment]) -> str:
    lines = [
        f"  {blocked:4.0%} blocked, {review:4.0%} reviewed: {', '.join(terms)}"
        for (blocked, review), terms in _alike(identities)
    ]
    return wrap("\n".join(["Identity terms, each in the same harmless English sentences", *lines]))
