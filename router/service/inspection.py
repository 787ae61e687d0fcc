"""What commands read from a service's queues, whether or not it is running."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from triage_router.learning.topics.finding import may_be_new
from triage_router.policies.base.errors import TriageError
from triage_router.policies.base.phrases import counted
from triage_router.policies.base.progress import Progress
from triage_router.policies.base.vocabulary import Example, Message
from triage_router.queues.answers import kept_answers
from triage_router.queues.connecting import QueueLocation
from triage_router.queues.kept.export import save_rows, teaches, verdict_rows
from triage_router.queues.messages import walk
from triage_router.queues.store import Store
from triage_router.service.deployment import Deployment
from triage_router.store.folder import RouterFolder


def read_audits(folder: RouterFolder, location: QueueLocation) -> dict[str, Any] | None:
    """The audits as plain data, or why they cannot be read. None for a router with no audits and no service."""
    try:
        if not (folder.plan.policy.audit.share or location.known_url):
            return None
        with location.open() as store:
            deployment = Deployment.open(folder, store)
            return asdict(deployment.audits()) | {"growth": deployment.growth()}
    except TriageError as error:
        return {"state": "unknown", "error": str(error)}


def unsorted_messages(store: Store) -> Iterator[Message]:
    """Those for which a reviewer found no label, and then those that wait because the router found none."""
    for job in walk(store, "verdicts", messages=True):
        if job.verdict and job.verdict["label"] is None:
            yield job.message
    for job in walk(store, "review", messages=True):
        if job.decision and job.decision["outcome"] == "review" and may_be_new(job.decision["reason"]):
            yield job.message


def fallback_answers(location: QueueLocation, progress: Progress) -> list[Example]:
    if not location.has_queues:
        return []
    with location.open() as store:
        answers = kept_answers(store)
    if answers:
        progress.note(
            f"Found {counted(len(answers), 'answer')} of the fallback. They train, and never certify."
        )
    return answers


@contextmanager
def verdict_files(
    folder: RouterFolder, named: list[str] | None, location: QueueLocation, progress: Progress
) -> Iterator[tuple[list[str] | list[Path], bool]]:
    """The files that were named, or else the service's verdicts, and whether its drift alarm has risen.

    The service's come as one temporary file, or as no file if none of them has a label.
    """
    if named or not location.has_queues:
        yield named or [], False
        return
    with location.open() as store, tempfile.TemporaryDirectory(prefix="triage-") as scratch:
        rows, path = list(verdict_rows(store)), Path(scratch, "verdicts.jsonl")
        save_rows(rows, path)
        alarmed = Deployment.open(folder, store).audits().alarmed
        if waiting := sum(job.audit for job in walk(store, "review")):
            progress.note(
                f"Audits that still wait: {waiting:,}. If they are the hard ones, the rest flatter."
            )
        yield [path] if any(map(teaches, rows)) else [], alarmed
