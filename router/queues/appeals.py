"""Appeals against decisions and verdicts, and the texts whose decision a person has overturned."""

from triage_router.policies.base.vocabulary import Message
from triage_router.queues.audits import Sampling
from triage_router.queues.messages import Conflict, Terms, refusal
from triage_router.queues.records import Job, encode, encode_message, job_name
from triage_router.queues.store import Store
from triage_router.routing.decision import Decision
from triage_router.store.folder import RouterFolder


def appeal(
    store: Store,
    folder: RouterFolder,
    terms: Terms,
    message_id: str,
    revision: str,
    note: str | None,
    unstored: tuple[Message, Decision] | None = None,
    *,
    who: str = "",
    owner: str = "",
) -> Job | None:
    """Puts the job before a person, or returns None if there is no such job. Asking again meanwhile is safe.

    `unstored` makes the job, for a message that was decided outside the queues or has expired.
    """
    policy = folder.plan.policy
    arguments: list[str | bytes | int] = [job_name(message_id, revision), encode({"note": note})]
    arguments += [terms.max_review, round(Sampling.of(policy).head_start * 1000), who, owner]
    if unstored:
        message, decision = unstored
        arguments += [policy.id, folder.policy_text, round(terms.keep * 1000), " ".join(terms.outboxes)]
        arguments += [encode_message(message), decision.outcome, encode(decision.to_dict())]
    if isinstance(reply := store.run("appeal", *arguments), bytes):
        raise refusal(reply)
    job = Job.read(reply[1], reply[0])
    if job.status in ("queued", "dead"):
        raise Conflict(f"This revision is {job.status}, and takes an appeal only once it has a decision.")
    return job if job.exists else None


def overturned_texts(store: Store) -> frozenset[str]:
    """Each is the action that a verdict reversed, a colon, and the text's revision."""
    with store.client() as client:
        return frozenset(name.decode() for name in client.hkeys(f"{store.prefix}overturned"))
