"""`triage policy`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from triage_router.cli.common.arguments import (
    AsJson,
    FieldBudgets,
    Folder,
    LabelBudgets,
    MaxBlocked,
    MaxError,
    MaxMissed,
    Protect,
    label_shares,
)
from triage_router.cli.common.service_options import Data, Namespace, RedisUrl
from triage_router.cli.common.terminal import TerminalProgress, say
from triage_router.fitting.budgets import as_flags, grow_command
from triage_router.learning import growth
from triage_router.learning.verdicts import read_verdicts
from triage_router.policies.base.errors import InputError
from triage_router.policies.base.phrases import paragraphs, percent, wrap
from triage_router.policies.spec.outputs import with_budgets
from triage_router.queues.connecting import QueueLocation
from triage_router.service.inspection import read_audits, verdict_files
from triage_router.store.folder import RouterFolder
from triage_router.tasks.registry import task_of

_AFTER_ALARM = (
    "To learn from the verdicts since the change: triage refit DIR --since DATE. "
    "If the verdicts were at fault: triage queue DIR --clear-alarm"
)
_STATES = {
    "off": "Audits are off. To check that the budget keeps holding, set audit.share in policy.yaml.",
    "quiet": "No alarm: the audits give no proof that the budget is broken.",
    "warning": "Early warning: recent messages differ from the examples.",
    "alarm": f"ALARM: audits show more errors than the budget, and the router still automates. {_AFTER_ALARM}",
    "stopped": f"ALARM: audits show more errors than the budget, so automation has stopped. {_AFTER_ALARM}",
}


def policy(
    folder: Folder,
    as_json: AsJson = False,
    max_error: MaxError = None,
    label_budgets: LabelBudgets = None,
    protect: Protect = None,
    field_budgets: FieldBudgets = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="LABEL", help="Automate no other label. It may repeat.")
    ] = None,
    grow: Annotated[bool, typer.Option("--grow", help="Prove more automation from live audits.")] = False,
    audit_file: Annotated[
        Path | None, typer.Option("--audits", metavar="FILE", help="For --grow, in place of the service's.")
    ] = None,
    max_missed: MaxMissed = None,
    max_blocked: MaxBlocked = None,
    write: Annotated[
        bool, typer.Option("--write", help="Apply and certify the budget given, or else the policy's own.")
    ] = False,
    redis: RedisUrl = None,
    data: Data = None,
    namespace: Namespace = "default",
) -> None:
    budgets = {"max_error": max_error, "max_missed": max_missed, "max_blocked": max_blocked}
    given = {name: share for name, share in budgets.items() if share is not None}
    opened = RouterFolder.open(folder)
    task = task_of(opened)
    location, own = QueueLocation(opened.path, redis, data, namespace), opened.plan.policy
    for_labels = {
        "--label-budget": label_budgets,
        "--protect": protect,
        "--only": only,
        "--field-budget": field_budgets,
    }
    task.allow(as_flags(given) | for_labels | {"--grow": grow or audit_file})
    edited = any(for_labels.values())
    if grow or audit_file:
        if given or edited:
            raise InputError("--grow tests the policy's own budgets. Set others first, with --write alone.")
        _grow(opened, audit_file, location, write=write, as_json=as_json)
        return
    if edited:
        edits = {
            "label_budgets": own.label_budgets | label_shares(label_budgets),
            "protect": own.protect | label_shares(protect),
            "enabled": tuple(sorted(set(only))) if only else own.enabled,
            "outputs": tuple(with_budgets(own.outputs, label_shares(field_budgets))),
        }
        tried = opened.under(own.model_copy(update=edits))
    else:
        tried = opened
    opened = task.budgets.write(tried, given) if write else opened
    forecast = task.report.what_if(tried, given) if (given or edited) and not write else None
    audits = None if given or edited or write else read_audits(opened, location)
    current = task.report.thresholds(opened)
    if as_json:
        print(
            json.dumps(
                current.data | {"audits": audits} | ({"what_if": forecast.data} if forecast else {}), indent=1
            )
        )
    else:
        say(
            paragraphs(
                audit_lines(audits) if audits else "",
                _growth_line(opened, audits),
                (forecast or current).text,
            )
        )


def _growth_line(folder: RouterFolder, audits: dict[str, Any] | None) -> str:
    if not (share := audits and audits.get("growth")):
        return ""
    return f"The audits are likely to prove {share:.0%} automated. To test and apply that:\n  {grow_command(folder)}"


def _grow(
    folder: RouterFolder, file: Path | None, location: QueueLocation, *, write: bool, as_json: bool
) -> None:
    with TerminalProgress() as progress:
        if file:
            verdicts, alarmed = read_verdicts(folder, [], file, progress=progress), False
        else:
            with verdict_files(folder, None, location, progress) as (sources, alarmed):
                verdicts = read_verdicts(folder, sources, progress=progress)
        if alarmed:
            raise InputError(f"A drift alarm stands, so the earlier audits prove nothing. {_AFTER_ALARM}")
        grown = growth.grow(folder, verdicts, progress)
    tally, applied = grown.evidence.tally, write and grown.gain > 0
    folder = folder.write_policy(grown.policy, grown.evidence) if applied else folder
    if as_json:
        facts = {"gain": max(grown.gain, 0), "applied": applied, "certificate": folder.certificate}
        print(json.dumps(facts | {"audits": asdict(tally)}, indent=1))
    elif applied:
        say(wrap(task_of(folder).report.standing(folder)))
    else:
        seen = (
            f"Of {tally.messages:,} distinct audits, the most promising threshold automates {tally.decided:,}, "
            f"and {tally.wrong:,} of those are wrong."
        )
        result = (
            f"That proves {tally.automated:.1%} automated, where {grown.proven_now:.1%} is proven now. Nothing was "
            "changed. To apply it, add --write."
            if grown.gain > 0
            else "That proves no more than is proven now, so nothing was changed. Asking again later adds no risk."
        )
        say(wrap(f"{seen} {result}"))


def audit_lines(report: dict[str, Any]) -> str:
    if report["state"] == "unknown":
        return wrap(f"The audits cannot be read. {report['error']}")
    lines = [_STATES[report["state"]]]
    if since := report["alarm_since"]:
        lines.append(f"  The alarm rose on {since[:10]} at {since[11:16]} UTC.")
    for each in report["budgets"]:
        if each["audits"]:
            lines.append(
                f"  {each['name']}: {each['wrong']:,} of {each['audits']:,} audits were wrong "
                f"({each['wrong'] / each['audits']:.1%}), against a budget of {percent(each['budget'])}."
            )
    for each in report["signals"]:
        if each["arrivals"]:
            lines.append(
                f"  {each['name'].replace('_', ' ')}: {each['recent']:.1%} of the last {each['arrivals']:,} "
                f"messages, against {each['expected']:.1%} in the fit.{' It has risen.' * each['risen']}"
            )
    return wrap("\n".join(lines))
