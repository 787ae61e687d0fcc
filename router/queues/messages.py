"""Submitting, finding and erasing messages, and the feed of their results."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from triage_router.policies.base.errors import TriageError
from triage_router.policies.base.vocabulary import Message
from triage_router.queues.records import Job, encode_message, entry_order, job_name
from triage_router.queues.store import RedisUnavailable, Store
from triage_router.store.folder import RouterFolder

START = "0-0"
"""The cursor before every entry."""
_PAGE = 100


class Full(TriageError):
    """There is no room for more work now. Nothing was accepted."""


class Conflict(TriageError):
    """The message is in no state to take this request."""


def refusal(reply: bytes) -> Full | Conflict:
    if reply == b"foreign":
        return Conflict("Another caller has sent a message with this id. Choose another id.")
    if reply == b"review":
        return Full("Too many messages are waiting for a person, in review or as dead letters.")
    return Full("Too many messages are waiting for a worker.")


@dataclass(frozen=True, slots=True)
class Submission:
    message: Message
    """It must have an id."""
    deadline_ms: int | None = None
    owner: str = ""
    """The name of the submit key that sent it. It is the same for a whole group."""


@dataclass(frozen=True, slots=True)
class Receipt:
    id: str
    revision: str
    status: str
    duplicate: bool


@dataclass(frozen=True, slots=True)
class Terms:
    """The limits under which messages are accepted. `keep` and `outboxes` are stored with each, for the workers."""

    max_waiting: int
    max_review: int
    keep: float
    outboxes: tuple[str, ...] = ()


def publish(store: Store, folder: RouterFolder) -> None:
    """Stores the policy, so that a worker can open it after policy.yaml has moved on."""
    with store.client() as client:
        client.hset(f"{store.prefix}policies", folder.plan.policy.id, folder.policy_text)


def published(store: Store, policy_id: str) -> str | None:
    with store.client() as client:
        stored = client.hget(f"{store.prefix}policies", policy_id)
    return None if stored is None else str(stored.decode())


def submit(
    store: Store, folder: RouterFolder, terms: Terms, groups: Sequence[Sequence[Submission]]
) -> list[list[Receipt] | Full | Conflict]:
    """Queues each group whole or not at all, in one write. Sending a group again is safe."""
    policy = folder.plan.policy
    names = [[(str(each.message.id), each.message.revision) for each in group] for group in groups]
    arguments: list[str | bytes | int] = [policy.id, policy.tiers[0].name, round(terms.keep * 1000)]
    arguments += [" ".join(terms.outboxes), terms.max_waiting, terms.max_review]
    for group, named in zip(groups, names, strict=True):
        arguments += [group[0].owner if group else "", len(group)]
        for each, name in zip(group, named, strict=True):
            deadline = "" if each.deadline_ms is None else each.deadline_ms
            arguments += [job_name(*name), encode_message(each.message), deadline]
    if (replies := store.run("submit", *arguments)) is None:
        publish(store, folder)
        if (replies := store.run("submit", *arguments)) is None:
            raise RedisUnavailable("Redis lost a write that it had confirmed.")
    return [
        refusal(reply)
        if isinstance(reply, bytes)
        else [
            Receipt(*name, status.decode(), bool(duplicate))
            for name, (duplicate, status) in zip(named, reply, strict=True)
        ]
        for named, reply in zip(names, replies, strict=True)
    ]


def look_up(
    store: Store, message_id: str, revision: str | None = None, *, message: bool = False
) -> Job | None:
    """With no revision, the one that was submitted last."""
    now, described = store.run("look_up", message_id, revision or "", int(message))
    job = Job.read(described, now)
    return job if job.exists else None


def erase(store: Store, message_id: str, who: str = "") -> int:
    """Removes every revision from every queue, with its results and verdicts. Returns how many there were."""
    return int(store.run("erase", message_id, who))


def page(
    store: Store, stream: str, after: str, limit: int, *, messages: bool = False
) -> tuple[list[tuple[str, Job]], str | None]:
    """Each job with its entry, oldest first, and the cursor of the next page if there may be one."""
    now, found, more = store.run("page", stream, after, limit, int(messages))
    entries = [(entry.decode(), Job.read(described, now)) for entry, described in found]
    return entries, entries[-1][0] if more else None


def walk(store: Store, stream: str, *, messages: bool = False) -> Iterator[Job]:
    after: str | None = START
    while after:
        entries, after = page(store, stream, after, _PAGE, messages=messages)
        yield from (job for _, job in entries if job.exists)


def read_results(store: Store, after: str | None, limit: int, owner: str = "") -> dict[str, Any]:
    """With an `owner`, only that key's own, of the `limit` that are read."""
    entries, _ = page(store, "results", after or START, limit)
    events = [(job, event) for entry, job in entries if (event := job.event(entry))]
    with store.client() as client:
        trimmed = (client.get(f"{store.prefix}results:trimmed") or START.encode()).decode()
    missed = len(events) < len(entries) or entry_order(after or START) < entry_order(trimmed)
    cursor = entries[-1][0] if entries else max(after or START, trimmed, key=entry_order)
    shown = [event for job, event in events if job.is_open_to(owner)]
    return {"results": shown, "cursor": cursor, "missed": missed and after is not None}


def trim_results(store: Store, keep: float) -> None:
    store.run("trim_results", round(keep * 1000))
