"""A message as a reviewer gets it."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel, Field

from triage_router.api.base.schemas import DECISION, MESSAGE, Appeal, Verdict
from triage_router.policies.base.vocabulary import MAX_TEXT_CHARACTERS, Message
from triage_router.queues.records import Job
from triage_router.reading.mail.markup import html_to_text, is_html
from triage_router.reading.prepare import clean_for
from triage_router.router import NEAREST_EXAMPLES, Router
from triage_router.routing.decision import Decision
from triage_router.routing.explanation import telling_words


class ReviewItem(BaseModel):
    id: str = Field(examples=["17"])
    revision: str = Field(examples=[DECISION["revision"]])
    latest: bool
    accepted_at: datetime
    text: str = Field(description="As it was submitted.", examples=[MESSAGE["text"]])
    subject: str | None
    metadata: dict[str, Any]
    audit: bool = Field(description="It was drawn at random, and is to be judged without the router's guess.")
    decision: Decision | None = Field(description="Null for an audit.")
    leased_until: datetime | None
    appeal: Appeal | None = Field(
        description="Null also for an audit, since it would give the decision away."
    )
    verdict: Verdict | None = Field(
        description="The verdict that is appealed. A second one takes `overrule`."
    )


def review_item(job: Job) -> dict[str, Any]:
    message = job.message
    original = {"text": message.text, "subject": message.subject, "metadata": message.metadata}
    known = job.report() | original | {"leased_until": job.leased_until, "audit": job.audit}
    if job.blind:
        known["decision"] = known["appeal"] = None
    return {name: known[name] for name in ReviewItem.model_fields}


class ClaimedItem(ReviewItem):
    cleaned: str | None = Field(
        None, description="With `explain`, the text once cleaned, where that differs."
    )
    readable: str | None = Field(
        None, description="With `explain`, an HTML message as text, with its history."
    )


def explained(router: Router, message: Message, decision: dict[str, Any] | None) -> dict[str, Any]:
    """The cleaned text, and the decision with the nearest examples of the labels that the router still has.

    A moderator gets no examples, which would be more of what the console veils.
    """
    policy = router.folder.plan.policy
    cleans = len(message.content) <= MAX_TEXT_CHARACTERS
    cleaned = clean_for(message, policy).message.text if cleans else message.text
    if decision and decision["candidates"]:
        cascade = router.cascade
        names = [each["label"] for each in decision["candidates"] if each["label"] in cascade.place]
        state = cascade.admit(message)
        found = cascade.nearest_examples(state, names, NEAREST_EXAMPLES)
        decision = decision | {"because": telling_words(cascade, state, decision["candidates"][0]["label"])}
        if found is not None:
            nearest = dict(zip(names, found, strict=True))
            candidates = [
                each | {"examples": nearest.get(each["label"], ())} for each in decision["candidates"]
            ]
            decision = decision | {"candidates": candidates}
    return {
        "cleaned": None if cleaned.split() == message.text.split() else cleaned,
        "readable": html_to_text(message.text) if cleans and is_html(message.text) else None,
        "decision": decision,
    }
