"""The review queue: leases on its items, and people's verdicts."""

import json
import secrets
from collections.abc import Mapping
from dataclasses import dataclass

from triage_router.queues.messages import Conflict
from triage_router.queues.records import Job, encode, job_name, timestamp
from triage_router.queues.store import Store
from triage_router.routing.decision import Decision

LEASE_SECONDS = 300


@dataclass(frozen=True, slots=True)
class Lease:
    token: str
    expires_at: str
    jobs: list[Job]


def head_start(decision: Decision) -> float | None:
    """The seconds by which it jumps the review queue, or None if it does not enter it."""
    waits = decision.outcome == "review" and decision.reason != "parked"
    return (decision.head_start or 0) if waits else None


def lease(store: Store, count: int, seconds: float) -> Lease:
    """Up to `count` items that nobody else holds. Those with no verdict in time go back to their place."""
    token, ms = secrets.token_hex(16), round(seconds * 1000)
    now, items = store.run("lease", token, count, ms)
    return Lease(token, timestamp(now + ms), [Job.read(item, now) for item in items])


def renew_lease(store: Store, token: str, seconds: float) -> tuple[str, int]:
    """When it now ends, and how many items it still holds."""
    ends, held = store.run("renew_lease", token, round(seconds * 1000))
    return timestamp(ends), held


def end_lease(store: Store, token: str) -> int:
    return int(store.run("end_lease", token))


def resolve(
    store: Store,
    message_id: str,
    revision: str,
    label: str | None,
    *,
    reviewer: str | None = None,
    lease: str | None = None,
    marks: Mapping[str, bool] | None = None,
    outputs: Mapping[str, str | list[str]] | None = None,
    note: str | None = None,
    overrule: bool = False,
    overturns: str | None = None,
    who: str = "",
    token: str | None = None,
) -> Job | None:
    """The job with its verdict, or None if there is no such job. Giving the same verdict again is safe.

    An audit has `marks`: for each budget that it bears on, whether the router was wrong. With `overrule`, an
    earlier verdict is set aside and kept. `overturns` is the router's action, where this verdict reverses it.
    `who` is for the activity log, and `token` lets `withdraw` tell this verdict from any other.
    """
    marked: list[str | int] = [
        part for name, wrong in (marks or {}).items() for part in (name, str(int(wrong)))
    ]
    verdict = encode(
        {"label": label, "reviewer": reviewer, "note": note} | ({"outputs": outputs} if outputs else {})
    )
    now, described, leased = store.run(
        "resolve",
        job_name(message_id, revision),
        lease or "",
        verdict,
        int(overrule),
        overturns or "",
        who or reviewer or "",
        token or "",
        label or "",
        *marked,
    )
    job = Job.read(described, now)
    if not job.exists:
        return None
    if job.status in ("queued", "dead"):
        raise Conflict(f"This revision is {job.status}, and takes a verdict only once it has a decision.")
    if leased or job.verdict is None:
        raise Conflict(f"This item is leased until {job.leased_until}. Send its lease, or wait until then.")
    if job.verdict["label"] != label or job.waits:
        raise Conflict(
            f"This revision already has the verdict {json.dumps(job.verdict['label'])}. "
            'To give a second one, which then stands, send "overrule": true.'
        )
    if outputs and job.verdict.get("outputs") != outputs:
        raise Conflict("This revision already has a verdict, with other answers for its fields or tags.")
    return job


def withdraw(
    store: Store,
    message_id: str,
    revision: str,
    lease: str | None = None,
    *,
    who: str = "",
    token: str | None = None,
    reviewer: str | None = None,
) -> Job | None:
    """The job without its last verdict, or None if there is no such job.

    With a `token` or a `reviewer`, a verdict that has another is left standing.
    """
    own: list[str | bytes] = [who, token or "", encode(reviewer) if reviewer else ""]
    reply = store.run("withdraw", job_name(message_id, revision), lease or "", LEASE_SECONDS * 1000, *own)
    if reply is None:
        raise Conflict("The verdict that stands is not yours, so it was not undone.")
    job = Job.read(reply[1], reply[0])
    return job if job.exists else None
