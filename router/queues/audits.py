"""The random draw of audits, and what Redis keeps of their results and of recent arrivals."""

import secrets
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Self

from triage_router.policies.base.vocabulary import Message
from triage_router.policies.spec.policy import Policy
from triage_router.queues.messages import Terms
from triage_router.queues.records import encode, encode_message, job_name, timestamp
from triage_router.queues.store import Store
from triage_router.routing.decision import Decision
from triage_router.store.folder import RouterFolder
from triage_router.tasks.registry import task_of

RECENT = 1000
_COPY = "a0d1"
"""Ends the revision of a copy, so that the same message is no duplicate if it is queued afterwards."""
_CHANCE = secrets.SystemRandom()


@dataclass(frozen=True, slots=True)
class Sampling:
    share: float = 0
    head_start: float = 3600
    """In seconds. It is the same for all audits, since sorting them by the guess would bunch the errors together."""

    @classmethod
    def of(cls, policy: Policy) -> Self:
        return cls(policy.audit.share, task_of(policy).budgets.audit_head_start(policy))

    def draws(self, decision: Decision) -> bool:
        """Parked mail is never drawn, because neither a model nor a person is meant to see it."""
        return self.share > 0 and decision.reason != "parked" and _CHANCE.random() < self.share


def keep_copies(
    store: Store, folder: RouterFolder, terms: Terms, drawn: Sequence[tuple[Message, Decision]]
) -> None:
    """Audits of messages that were never queued. They stay out of the feed and of the queues' totals."""
    policy = folder.plan.policy
    arguments: list[str | bytes | int] = [policy.id, folder.policy_text, round(terms.keep * 1000)]
    arguments += [terms.max_review, round(Sampling.of(policy).head_start * 1000)]
    for message, decision in drawn:
        job = job_name(message.id or secrets.token_hex(16), decision.revision + _COPY)
        arguments += [job, encode_message(message), decision.outcome, encode(decision.to_dict())]
    store.run("keep_copies", *arguments)


def audited(store: Store) -> dict[str, int]:
    """The id of each policy that has audits, with a count that grows whenever they change.

    Redis keeps a small hash in the order of insertion, which here is that of the policies' first audits.
    """
    with store.client() as client:
        return {
            policy_id.decode(): int(edits)
            for policy_id, edits in client.hgetall(f"{store.prefix}audited").items()
        }


def audit_results(store: Store, policy_id: str, budget: str) -> bytes:
    """A 1 for each wrong audit and a 0 for each right one, oldest first."""
    with store.client() as client:
        return bytes(client.get(f"{store.prefix}audits:{policy_id}:{budget}") or b"").replace(b"-", b"")


def clear_audits(store: Store, policy_id: str, budgets: Collection[str]) -> None:
    store.run("clear_audits", policy_id, *budgets)


def alarm_time(store: Store, weights: str, alarmed: bool) -> str | None:
    """When the alarm on these weights was first seen. It is forgotten once there is none."""
    rose = store.run("alarm_time", weights, int(alarmed))
    return None if rose is None else timestamp(int(rose))


def note_arrivals(store: Store, policy_id: str, arrivals: bytes) -> None:
    """`arrivals` has a byte for each message. Only the last `RECENT` are kept."""
    store.run("note_arrivals", policy_id, arrivals, RECENT)


def recent_arrivals(store: Store, policy_id: str) -> bytes:
    with store.client() as client:
        return bytes(client.get(f"{store.prefix}recent:{policy_id}") or b"")
