"""The group that a ticket was solved in, as a verdict on its decision."""

from triage_router.helpdesk.desks.ticket import Groups
from triage_router.helpdesk.ledger import Ledger
from triage_router.policies.spec.helpdesk import HelpdeskSpec
from triage_router.queues.messages import Conflict, look_up
from triage_router.queues.records import Job
from triage_router.queues.review import resolve, withdraw
from triage_router.queues.store import Store
from triage_router.service.drift import published_policy
from triage_router.service.overturns import reversed_action

_AGAIN = {"queued": 1, "dead": 600}
_AGAIN_IF_LEASED = 30


def labels_of(group: str, spec: HelpdeskSpec, groups: Groups) -> list[str]:
    return [label for label, action in spec.actions.items() if groups.same(action.group, group)]


def is_verdict(group: str, spec: HelpdeskSpec, groups: Groups) -> bool:
    """A ticket that was solved where it arrived, in triage or in a parent's group, was never sorted."""
    halfway = (action.group for action in (spec.triage, *spec.parents.values()))
    unsorted = groups.routes_from(spec, group) or any(groups.same(it, group) for it in halfway)
    return not unsorted or bool(labels_of(group, spec, groups))


def give_verdicts(store: Store, ledger: Ledger, spec: HelpdeskSpec, groups: Groups) -> None:
    for ticket in ledger.due("solved"):
        record, again_in = ledger.read(ticket), None
        job = look_up(store, ledger.message_id(ticket), record.revision) if record.revision else None
        if job and _is_open(job, spec):
            group = record.solved_in
            labels = labels_of(group, spec, groups) if group and is_verdict(group, spec, groups) else None
            try:
                _resolve(store, job, labels, spec)
            except Conflict:
                again_in = _AGAIN.get(job.status, _AGAIN_IF_LEASED)
        ledger.schedule("solved", ticket, again_in)


def _is_open(job: Job, spec: HelpdeskSpec) -> bool:
    """A reviewer's verdict stands. An audit waits for one, since it has to be blind and to cover every ending.

    Agents see where a ticket was put, and one that ends in a group with no label could not be judged. Taking
    the rest would count the router's hits and leave out its misses. An appeal asks for a reviewer too.
    """
    return not (job.audit or job.appeal) and (job.verdict is None or job.verdict["reviewer"] == spec.kind)


def _resolve(store: Store, job: Job, labels: list[str] | None, spec: HelpdeskSpec) -> None:
    """`labels` lead to the ticket's last group, and are None if that says nothing."""
    label = _label(job, labels or [])
    if job.verdict:
        if labels is None or job.verdict["label"] == label:
            return
        # The ticket was reopened, and solved elsewhere.
        job = withdraw(store, job.id, job.revision, who=spec.kind, reviewer=spec.kind) or job
    judges = labels is not None and (job.decision or {}).get("label") in spec.actions
    # With nothing to say, an item still has to leave the review queue. A decision is better left unjudged.
    if job.status != "decided" or labels or judges:
        policy = published_policy(store, job.text("seal") or "")
        overturns = reversed_action(policy, job.decision, label) if policy else None
        resolve(store, job.id, job.revision, label, reviewer=spec.kind, overturns=overturns)


def _label(job: Job, labels: list[str]) -> str | None:
    """Where several labels lead to the group, the one that the router ranked highest."""
    if len(labels) == 1:
        return labels[0]
    ranked = [each["label"] for each in (job.decision or {}).get("candidates", ())]
    return next((label for label in ranked if label in labels), None)
