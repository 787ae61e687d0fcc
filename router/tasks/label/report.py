"""What the commands print about a router for one label."""

from collections.abc import Callable
from dataclasses import asdict

from triage_router.fitting.budgets import Given
from triage_router.policies.base.phrases import paragraphs, table, wrap
from triage_router.policies.evidence import Tally
from triage_router.policies.proof.certification import RISK, interval, p_value
from triage_router.routing.columns import Column, decision_columns
from triage_router.store.folder import RouterFolder
from triage_router.store.plan import describe_held
from triage_router.tasks.base.task import Answer, Report, how_to_apply, policy_facts
from triage_router.tasks.label.advice import next_steps
from triage_router.tasks.label.budgets import BUDGET
from triage_router.tasks.label.cold_start import words
from triage_router.tasks.label.evaluation import measure
from triage_router.tasks.label.forecast import Forecast
from triage_router.tasks.label.proof import held_out
from triage_router.tasks.label.summary import scope_line, standing, summarise

_ALTERNATIVES = 2


class LabelReport(Report):
    standing = staticmethod(standing)
    summary = staticmethod(summarise)
    evaluate: Callable[..., Answer] = staticmethod(measure)

    def thresholds(self, folder: RouterFolder) -> Answer:
        policy, manifest = folder.plan.policy, folder.manifest
        split, tally = BUDGET.observed(folder)
        evidence = tally and {
            "split": split,
            "automated": tally.automated,
            "error": tally.error,
            "error_interval": interval(tally.wrong, tally.decided),
            "p_value": p_value(tally.decided, tally.wrong, policy.max_error) if folder.certificate else None,
            "risk": RISK,
            "certify_uses": folder.certify_uses,
            **asdict(tally),
        }
        data = policy_facts(folder, standing(folder)) | {
            "max_error": policy.max_error,
            "tiers": [
                tier.model_dump(include={"name", "kind", "threshold", "escalate_below", "fallback"})
                | (asdict(fitted) if (fitted := manifest.tiers.get(tier.name)) else {})
                for tier in policy.tiers
            ],
            "out_of_scope": policy.out_of_scope.model_dump(),
            "held": sorted(folder.plan.held),
            "label_thresholds": policy.label_thresholds,
            "label_bounds": [asdict(it) for it in folder.evidence.bounds] if folder.evidence else [],
            "evidence": evidence,
            **words.facts(folder, tally),
        }
        return Answer(data, _thresholds(folder, split, tally))

    def what_if(self, folder: RouterFolder, given: Given) -> Answer:
        forecast = BUDGET.what_if(folder, given)
        data = {"error": forecast.tally.error, "agrees_with": folder.manifest.agrees_with} | asdict(forecast)
        said = words.agreement_forecasts(folder, [forecast.max_error]) or _forecast(folder, forecast)
        return Answer(data, paragraphs(wrap(said), wrap(words.cost_line(folder, forecast.tally))))

    def csv_columns(self, folder: RouterFolder) -> list[Column]:
        return [
            *decision_columns("outcome", "label"),
            Column("confidence", lambda it: round(it.confidence, 4), float),
            *decision_columns("tier", "reason"),
            Column("suggestion", lambda it: it.candidates[0].label if it.candidates else ""),
            Column(
                "alternatives",
                lambda it: " | ".join(each.label for each in it.candidates[1 : 1 + _ALTERNATIVES]),
            ),
            *decision_columns("unread", "detail", "rule"),
        ]


def _number(value: float | None, otherwise: str) -> str:
    return otherwise if value is None else f"{value:g}"


def _thresholds(folder: RouterFolder, split: str, tally: Tally | None) -> str:
    policy = folder.plan.policy
    rows = [
        (
            tier.name,
            tier.kind,
            "fallback" if tier.falls_back else _number(tier.threshold, "never decides"),
            _number(tier.escalate_below, "-"),
            *(words.tier_counts(folder, tally, at) if tally else "---"),
        )
        for at, tier in enumerate(policy.tiers)
    ]
    missed = "differing" if folder.agreement else "wrong"
    counted = f", with counts of {tally.messages:,} {split} messages" if tally else ""
    gates = {"familiarity": policy.out_of_scope.min_familiarity, "support": policy.out_of_scope.min_support}
    lows = " or ".join(f"a {name} of {value:g}" for name, value in gates.items() if value is not None)
    gate = f"Out of scope below {lows}." if lows else "There is no out-of-scope gate."
    parts = [
        wrap(standing(folder)),
        "" if folder.agreement else wrap(next_steps(folder)),
        f"Thresholds of version {policy.version}{counted}\n"
        + table(("tier", "kind", "threshold", "escalate below", "reached", "decided", missed), rows),
        wrap(words.cost_line(folder, tally)),
        table(("label", "own threshold"), policy.label_thresholds.items()) if policy.label_thresholds else "",
        wrap(f"{gate} {scope_line(tally) if tally else ''}"),
        wrap(describe_held(policy, folder.manifest.labels)),
    ]
    return paragraphs(*parts)


def _forecast(folder: RouterFolder, forecast: Forecast) -> str:
    tally = forecast.tally
    certifies = folder.manifest.certify_split is not None
    lines = [f"At a budget of {str(forecast).strip()}."]
    if tally.decided:
        lines.append(
            f"At a threshold of {forecast.threshold:g}, {tally.decided:,} of {tally.messages:,} tune messages "
            f"are automated, and {tally.wrong:,} of those are wrong ({tally.error:.1%})."
        )
        rows = [
            (it.name, f"{it.reached / tally.messages:.1%}", f"{it.decided / tally.messages:.1%}")
            for it in tally.tiers
        ]
        lines.append(table(("tier", "reached", "decided"), rows))
    elif certifies:
        lines.append(
            f"A proof takes at least {forecast.needed:,} automated messages with no error, out of the "
            f"{len(held_out(folder, 'certify')):,} that were kept apart."
        )
    lines.append(how_to_apply(folder))
    return wrap("\n".join(lines))
