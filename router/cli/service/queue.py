"""`triage queue`."""

import getpass
import json
import sys
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from triage_router.cli.common import service_options as shared
from triage_router.cli.common.arguments import AsJson
from triage_router.cli.common.terminal import say, warn
from triage_router.policies.base.errors import InputError
from triage_router.policies.base.phrases import table
from triage_router.queues.connecting import QueueLocation
from triage_router.queues.kept.activity import read_activity
from triage_router.queues.kept.export import as_text, save_rows, verdict_rows
from triage_router.queues.kept.purge import purge
from triage_router.queues.messages import walk
from triage_router.queues.stats import read_stats
from triage_router.queues.store import Store
from triage_router.queues.work import retry_dead_letters
from triage_router.service.deployment import Deployment
from triage_router.store.folder import RouterFolder

_SHOWN = 20
_SHOWN_IN_JSON = 1000


def queue(
    folder: Annotated[
        Path | None, typer.Argument(metavar="[DIR]", help="The router folder.", show_default=False)
    ] = None,
    redis: shared.RedisUrl = None,
    retry: Annotated[
        bool, typer.Option("--retry", help="Queue the dead letters again, on DIR's version.")
    ] = False,
    ids: Annotated[
        list[str] | None, typer.Option("--id", metavar="ID", help="Retry only this one. It may repeat.")
    ] = None,
    export: Annotated[
        str | None,
        typer.Option(
            metavar="FILE", help="Write the verdicts as examples: a .csv, a .jsonl, or - for output."
        ),
    ] = None,
    clear_alarm: Annotated[
        bool, typer.Option("--clear-alarm", help="Start the drift test of DIR's policy afresh.")
    ] = False,
    purge_review: Annotated[
        float | None,
        typer.Option(
            metavar="TIME",
            parser=shared.duration,
            help="Erase the review items and dead letters older than this, such as 30d.",
        ),
    ] = None,
    purge_verdicts: Annotated[
        float | None,
        typer.Option(
            metavar="TIME",
            parser=shared.duration,
            help="Erase the messages whose verdict is older than this.",
        ),
    ] = None,
    log: Annotated[
        bool, typer.Option("--log", help="Show who judged, erased and cleared what, newest first.")
    ] = False,
    as_json: AsJson = False,
    data: shared.Data = None,
    namespace: shared.Namespace = "default",
) -> None:
    if ids and not retry:
        raise InputError("--id chooses dead letters to retry. Add --retry.")
    if clear_alarm and not folder:
        raise InputError("--clear-alarm is for one router's policy. Name its folder too.")
    who = (
        f"(command line) {getpass.getuser()}"
        if clear_alarm or {purge_review, purge_verdicts} != {None}
        else ""
    )
    with QueueLocation(folder, redis, data, namespace).open() as store:
        if clear_alarm and folder:
            Deployment.open(RouterFolder.open(folder), store).clear_alarm(who)
            warn("The drift test starts afresh. The audits' verdicts are kept.")
        if retry:
            count = retry_dead_letters(store, RouterFolder.open(folder) if folder else None, set(ids or ()))
            warn(f"Dead letters queued again: {count:,}")
        if export:
            warn(f"Verdicts exported: {_export(store, export):,}")
        # After the export, so that one command can save the verdicts and then erase them.
        if purge_review is not None:
            warn(f"Review items erased: {purge(store, 'review', purge_review, who):,}")
        if purge_verdicts is not None:
            warn(f"Verdicts erased: {purge(store, 'verdicts', purge_verdicts, who):,}")
        if not export:
            (_show_log if log else _show)(store, as_json)


def _show_log(store: Store, as_json: bool) -> None:
    entries, _ = read_activity(store, None, _SHOWN_IN_JSON if as_json else 5 * _SHOWN)
    if as_json:
        print(json.dumps(entries, indent=1))
    else:
        columns = ("at", "who", "action", "id", "detail")
        say(table(columns, [[entry[name] or "-" for name in columns] for entry in entries]))


def _export(store: Store, target: str) -> int:
    if target != "-" and Path(target).suffix.lower() not in (".csv", ".jsonl"):
        raise InputError(
            f"--export {target}: give a name that ends in .csv or .jsonl, or - for standard output."
        )
    rows = list(verdict_rows(store))
    if target == "-":
        sys.stdout.writelines(as_text(rows, "jsonl"))
    else:
        save_rows(rows, Path(target))
    return len(rows)


def _age(seconds: float) -> str:
    for unit, size in (("d", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} s"


def _counts(counts: dict[str, int]) -> str:
    return (
        ", ".join(f"{name.replace('_', ' ')} {count:,}" for name, count in counts.items()).capitalize() + "."
    )


def _show(store: Store, as_json: bool) -> None:
    stats = read_stats(store)
    letters = [
        {"id": job.id, "revision": job.revision, "tier": job.text("tier"), "error": job.text("error")}
        for job in islice(walk(store, "dead"), _SHOWN_IN_JSON if as_json else _SHOWN)
    ]
    moderates = any(stats.family("actions"))
    if as_json:
        shown = {name: value for name, value in asdict(stats).items() if name != "counts"}
        shown |= {"moderation": stats.moderation} if moderates else {}
        print(json.dumps({"totals": stats.totals, **shown, "dead_letters": letters}, indent=1))
        return
    queues = [(f"tier {it.name}", it) for it in stats.tiers] + [
        ("review", stats.review),
        ("dead", stats.dead),
    ]
    rows = [
        (
            name,
            f"{it.depth:,}",
            f"{it.taken:,}",
            _age(it.oldest_seconds) if it.depth else "-",
            "-" if it.workers is None else it.workers,
        )
        for name, it in queues
    ]
    say(table(("queue", "depth", "taken", "oldest", "workers"), rows))
    totals = {**stats.totals, "verdicts": stats.verdicts, "unsent results": sum(stats.outboxes.values())}
    say(f"\n{_counts(totals)}")
    if moderates:
        say(_counts(stats.moderation))
    for tier in stats.tiers:
        if tier.depth and not tier.workers:
            say(f"No worker runs tier {tier.name}. Start one with: triage worker DIR --tier {tier.name}")
    if letters:
        say(f"\nDead letters ({len(letters):,} of {stats.dead.depth:,}). To queue them again, add --retry.")
        say(table(tuple(letters[0]), [list(letter.values()) for letter in letters]))
