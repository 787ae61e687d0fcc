"""What is wrong with the running service, for the console, the metrics and the log."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from triage_router.helpdesk.status import read_writes
from triage_router.policies.base.phrases import counted
from triage_router.queues.stats import Stats, read_stats
from triage_router.service.base.logs import fields
from triage_router.service.base.settings import ApiSettings
from triage_router.service.node import Node

_BEHIND_SECONDS = 60
_NEARLY_FULL = 0.75
_DAY = 86_400
_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Trouble:
    kind: Literal["no_workers", "behind", "tier_failing", "memory", "review_full", "writes", "dead_letters"]
    title: str
    advice: str


def find_problems(node: Node, settings: ApiSettings, stats: Stats) -> Iterator[Trouble]:
    """The gravest come first."""
    folder, queues = node.versions.current.folder, {it.name: it for it in stats.tiers}
    names = [it.name for it in folder.plan.policy.tiers]
    for name in dict.fromkeys([*names, *(it.name for it in stats.tiers if it.depth)]):
        if not (queue := queues.get(name)) or not queue.workers:
            command = folder.command("worker", "--tier", name)
            advice = f"Queued messages are accepted, and will only wait. Start one with: {command}"
            yield Trouble("no_workers", f"No worker is running for tier {name}", advice)
        elif queue.oldest_seconds > _BEHIND_SECONDS:
            advice = (
                f"It has {counted(queue.depth, 'message')} waiting, the oldest for {queue.oldest_seconds / 60:.0f} "
                "min. Look at the workers' logs, or start more workers."
            )
            yield Trouble("behind", f"Tier {name} is falling behind", advice)
    for name in names:
        if detail := node.failures.read(name):
            yield Trouble(
                "tier_failing", f"The model of tier {name} is failing", f"{detail} Its messages go to people."
            )
    used, most = node.store.memory()
    if most and used > _NEARLY_FULL * most:
        advice = (
            f"It uses {used / most:.0%}, and at 80% new messages are refused. Raise maxmemory, or keep less."
        )
        yield Trouble("memory", "Redis is nearly out of memory", advice)
    if stats.review.depth + stats.dead.depth > _NEARLY_FULL * settings.max_review:
        advice = f"At {settings.max_review:,} items, new messages are refused. Judge or purge some."
        yield Trouble("review_full", "The review queue is nearly full", advice)
    if spec := folder.plan.policy.helpdesk:
        writes = read_writes(node.store, spec, _DAY)
        if writes.trouble or writes.refused:
            advice = writes.trouble or f"It refused {counted(writes.refused, 'write')} in the last day."
            command = folder.command("helpdesk check")
            yield Trouble("writes", "The helpdesk is not taking every write", f"{advice} Run: {command}")
    if stats.dead.depth:
        advice = f"No tier could finish them. See why, and retry them, with: {folder.command('queue')}"
        yield Trouble(
            "dead_letters",
            "Some messages are dead letters",
            advice,
        )


class ProblemLog:
    def __init__(self, node: Node, settings: ApiSettings) -> None:
        self._node, self._settings = node, settings
        self._seen: set[str] = set()
        self._logged: set[str] = set()

    def log_problems(self) -> None:
        """Logs each once, when it is seen for a second time. At the first look, workers may still be starting."""
        found = {
            it.title: it for it in find_problems(self._node, self._settings, read_stats(self._node.store))
        }
        for title in found.keys() & self._seen - self._logged:
            _log.error(f"{title}.", extra=fields(kind=found[title].kind, advice=found[title].advice))
        self._seen, self._logged = set(found), found.keys() & self._seen
