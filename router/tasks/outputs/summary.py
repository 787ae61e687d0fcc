"""The further outputs in plain words, and as the columns of `triage route`."""

import json
import shlex
from collections.abc import Callable
from dataclasses import asdict
from itertools import islice
from typing import Any

from triage_router.evaluation.outputs import OutputFigures
from triage_router.policies.base.phrases import counted, percent, quoted, table, wrap
from triage_router.policies.evidence import OutputEvidence, OutputTally
from triage_router.policies.proof.certification import RISK, needed
from triage_router.policies.spec.outputs import OutputSpec
from triage_router.routing.columns import Column
from triage_router.routing.decision import SUGGESTIONS, Decision
from triage_router.store.folder import RouterFolder
from triage_router.tasks.base.task import Answer
from triage_router.tasks.outputs.budgets import forecast, tally
from triage_router.tasks.outputs.stored import values_of

_OTHER_BUDGETS = (0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4)
_WORTH_OFFERING = 0.1


def title(spec: OutputSpec | OutputFigures) -> str:
    return {"field": f"The field {quoted(spec.name)}", "tags": "Tags", "parent": "Parents"}[spec.kind]


def standings(folder: RouterFolder, *, advice: bool = False) -> list[str]:
    """A paragraph for each output. After an edit by hand there are none, since no evidence is left."""
    found = folder.evidence.outputs if folder.evidence else {}
    return [
        standing(folder, spec, found[spec.name], advice=advice)
        for spec in folder.plan.policy.outputs
        if spec.name in found
    ]


def standing(folder: RouterFolder, spec: OutputSpec, evidence: OutputEvidence, *, advice: bool) -> str:
    counts, budget = evidence.tally, percent(evidence.max_error)
    subject = f"{title(spec)} {'is' if spec.kind == 'field' else 'are'}"
    if evidence.basis == "failed":
        fate = {
            "field": "it is left to a person, with suggestions",
            "tags": "no tag is applied, and each still has its score",
            "parent": "only a decided label brings its parent",
        }[spec.kind]
        return f"{subject} not certified at {budget}: {fate}. {_why(folder, spec, evidence, advice=advice)}"
    seen = f"{counts.wrong:,} of {counts.given:,} were wrong ({counts.error:.1%})"
    if evidence.basis != "certified":
        source = {"by_hand": "set by hand", "defaults": "a cautious default"}.get(evidence.basis)
        observed = f" On out-of-sample scores, {_yield(spec, counts)}, and {seen}." * bool(counts.messages)
        source = source or f"estimated for {budget}"
        return f"{subject} not certified: the threshold is {source}, with no proof.{observed}"
    what = {"field": "those", "tags": "the applied tags", "parent": "those parents"}[spec.kind]
    limit = f" A message gets {counted(spec.max_tags, 'tag')} at most." if spec.max_tags else ""
    proof = folder.evidence and folder.evidence.certificate_of(spec.name)
    return (
        f"{subject} certified: {_yield(spec, counts)}, and at most {budget} of {what} are wrong (with {1 - RISK:.0%} "
        f"confidence).{limit} On {counts.messages:,} messages that were kept apart, {seen}. Certificate {proof}."
    )


def _yield(spec: OutputSpec, counts: OutputTally) -> str:
    share = f"about {counts.given / max(counts.messages, 1):.1%} of messages"
    return {
        "field": f"it is decided for {share}",
        "tags": f"about {counts.found:.1%} of the true tags are found",
        "parent": f"{share} get a parent",
    }[spec.kind]


def _why(folder: RouterFolder, spec: OutputSpec, evidence: OutputEvidence, *, advice: bool) -> str:
    messages, least = evidence.tally.messages, needed(evidence.max_error)
    why = "Too few of its guesses are sure enough."
    if messages < least:
        why = f"A proof takes at least {least:,} messages with an answer, and {messages:,} were kept apart."
    for budget in (it for it in _OTHER_BUDGETS if advice and it > evidence.max_error):
        counts = tally(folder, forecast(folder, spec.model_copy(update={"max_error": budget})), "tune")
        if counts.found >= _WORTH_OFFERING:
            option = shlex.quote(f"{spec.name}={percent(budget)}")
            command = f"triage policy DIR --field-budget {option} --write"
            return f"{why} At {percent(budget)}, {_yield(spec, counts)}:\n  {command}"
    return why


def thresholds(folder: RouterFolder) -> Answer:
    policy, evidence = folder.plan.policy, folder.evidence
    described: dict[str, dict[str, Any]] = {}
    for spec in policy.outputs:
        own = evidence.outputs.get(spec.name) if evidence else None
        described[spec.name] = spec.model_dump(exclude={"name"}) | {
            "max_error": policy.budget_of(spec),
            "labels": values_of(folder, spec),
            "basis": own.basis if own else "edited",
            "certificate": evidence and evidence.certificate_of(spec.name),
            "evidence": own and _figures(own.tally),
        }
    rows = [
        (name, it["kind"], percent(it["max_error"]), _number(it["threshold"]), it["certificate"] or "none")
        for name, it in described.items()
    ]
    return Answer(
        {"outputs": described}, table(("output", "kind", "budget", "threshold", "certificate"), rows)
    )


def what_if(folder: RouterFolder) -> Answer:
    """`folder` has the budgets that are asked about, and the label's likely threshold."""
    lines, data = [], {}
    for old in folder.plan.policy.outputs:
        spec, budget = forecast(folder, old), folder.plan.policy.budget_of(old)
        counts = tally(folder, spec, "tune")
        data[spec.name] = {"max_error": budget, "threshold": spec.threshold} | _figures(counts)
        likely = _yield(spec, counts) if counts.given else "unlikely to certify"
        lines.append(f"{title(spec)}, at a budget of {percent(budget)}: {likely}.")
    return Answer({"outputs": data}, wrap("\n".join(lines)))


def _figures(counts: OutputTally) -> dict[str, float]:
    return asdict(counts) | {"error": counts.error, "found": counts.found}


def _number(threshold: float | None) -> str:
    return "none" if threshold is None else f"{threshold:g}"


def csv_columns(folder: RouterFolder) -> list[Column]:
    return [column for spec in folder.plan.policy.outputs for column in _csv_columns(spec)]


def table_columns(folder: RouterFolder) -> list[tuple[str, int, Callable[[Decision], str]]]:
    return [_table_column(folder, spec) for spec in folder.plan.policy.outputs]


def _csv_columns(spec: OutputSpec) -> list[Column]:
    name = spec.name
    if spec.kind == "parent":
        return [Column("parent", lambda it: it.parent)]
    if spec.kind == "tags":
        return [Column("tags", lambda it: "|".join(it.tags)), Column("tag_scores", _likeliest_tags)]
    return [
        Column(name, lambda it: it.fields[name].label),
        Column(f"{name}_confidence", lambda it: round(it.fields[name].confidence, 4), float),
        Column(f"{name}_reason", lambda it: it.fields[name].reason),
        Column(
            f"{name}_suggestion", lambda it: next((each.label for each in it.fields[name].candidates), "")
        ),
    ]


def _table_column(folder: RouterFolder, spec: OutputSpec) -> tuple[str, int, Callable[[Decision], str]]:
    def field(decision: Decision) -> str:
        own = decision.fields[spec.name]
        return own.label or next((f"{each.label}?" for each in own.candidates), "")

    width = max(map(len, [spec.name, "parent", *values_of(folder, spec)])) + 1
    if spec.kind == "tags":
        return "tags", min(3 * width, 50), lambda it: ", ".join(it.tags)
    return (
        ("parent", width, lambda it: it.parent or "") if spec.kind == "parent" else (spec.name, width, field)
    )


def _likeliest_tags(decision: Decision) -> str:
    scores = {tag: round(chance, 4) for tag, chance in islice(decision.tag_scores.items(), SUGGESTIONS)}
    return json.dumps(scores, ensure_ascii=False) if scores else ""
