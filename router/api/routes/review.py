"""Routes for the people who review."""

from datetime import datetime
from itertools import chain
from typing import Annotated, Literal

from fastapi import APIRouter, HTTPException, Path, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictInt

from triage_router.api.base.body import JsonRoute
from triage_router.api.base.caller import Calling
from triage_router.api.base.context import Serving
from triage_router.api.base.items import ClaimedItem, ReviewItem, explained, review_item
from triage_router.api.base.replies import WITH_BODY, Reply, refusals
from triage_router.api.base.schemas import (
    DECISION,
    REVISION,
    Body,
    Name,
    Note,
    Report,
    at_most,
)
from triage_router.api.routes.messages import After, MessageId, report_for, unknown
from triage_router.policies.base.errors import InputError
from triage_router.policies.base.phrases import suggest
from triage_router.policies.base.vocabulary import MAX_LABEL_CHARACTERS
from triage_router.queues import review
from triage_router.queues.kept.export import COLUMNS, as_text, verdict_rows
from triage_router.queues.messages import START, Conflict, look_up, page
from triage_router.service.answers import checked_answers, with_parent
from triage_router.service.drift import marks, published_policy
from triage_router.service.overturns import reversed_action

_TOKEN = "^[0-9a-f]{32}$"
_MEDIA = {"csv": "text/csv", "jsonl": "application/x-ndjson"}

routes = APIRouter(route_class=JsonRoute, tags=["review"], responses=refusals(422, 503))

Token = Annotated[str, Path(pattern=_TOKEN)]


class ReviewPage(BaseModel):
    items: list[ReviewItem]
    cursor: str | None = Field(description="Send it as `after` for the next page. Null on the last.")


Seconds = Annotated[float, Field(ge=0.1, le=86_400, strict=True)]


class LeaseBody(Body):
    model_config = ConfigDict(json_schema_extra={"examples": [{"count": 1, "seconds": 300}]})

    count: Annotated[StrictInt, Field(ge=1, le=100)] = 1
    seconds: Seconds = review.LEASE_SECONDS
    explain: StrictBool = Field(
        False, description="Adds the cleaned text, `because`, and the candidates' nearest examples."
    )


class RenewalBody(Body):
    model_config = ConfigDict(json_schema_extra={"examples": [{"seconds": 300}]})

    seconds: Seconds = review.LEASE_SECONDS


class Renewed(BaseModel):
    expires_at: datetime
    held: int = Field(description="The items that it still holds. With 0 they were judged, or it had ended.")


class Lease(BaseModel):
    lease: str = Field(examples=["5c1f0e9ab7d34f6288a0c3d1e4b79f52"])
    expires_at: datetime
    items: list[ClaimedItem] = Field(description="Empty when nothing is free.")


class Released(BaseModel):
    released: int = Field(examples=[1])


class VerdictBody(Body):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"revision": DECISION["revision"], "label": "order_tracking"}]}
    )

    revision: str = Field(pattern=REVISION, description="The revision that the person read.")
    label: str | None = Field(description="One of the router's labels, or null if none applies.")
    lease: Name | None = Field(None, description="Needed while the item is leased.")
    reviewer: Name | None = Field(None, description="With a named key, its name is taken instead.")
    token: Name | None = Field(None, description="Any text of yours that tells this verdict from all others.")
    outputs: Annotated[dict[Name, Name | Annotated[list[Name], Field(max_length=300)]], at_most(100)] = Field(
        {}, description="By name: a further field's value, or the list of all the right tags."
    )
    note: Note | None = None
    overrule: StrictBool = Field(
        False, description="Replaces an earlier verdict, which is kept in `overruled`."
    )


class Judged(Report):
    yours: bool | None = Field(
        None,
        description="Only with `token`. False if another person had given the same verdict, which then stands.",
    )


@routes.get("/v1/review", response_model=ReviewPage)
def list_review(
    service: Serving, after: After = None, limit: Annotated[int, Query(ge=1, le=500)] = 100
) -> Response:
    """The items that wait for a person, in the order of claiming. Listing claims none of them."""
    entries, cursor = page(service.store, "review", after or START, limit, messages=True)
    return Reply({"items": [review_item(job) for _, job in entries if job.exists], "cursor": cursor})


@routes.post("/v1/leases", response_model=Lease, responses=refusals(*WITH_BODY))
def claim(body: LeaseBody, service: Serving) -> Response:
    """Claims the next items for review. Nobody else gets them until the lease ends."""
    taken = review.lease(service.store, body.count, body.seconds)
    items = list(map(review_item, taken.jobs))
    if body.explain:
        router = service.deployment.router
        items = [
            item | explained(router, job.message, item["decision"])
            for item, job in zip(items, taken.jobs, strict=True)
        ]
    return Reply({"lease": taken.token, "expires_at": taken.expires_at, "items": items})


@routes.post("/v1/leases/{lease}", response_model=Renewed, responses=refusals(*WITH_BODY))
def renew(lease: Token, body: RenewalBody, service: Serving) -> Response:
    """Makes a lease that has not ended last for so many seconds from now."""
    expires_at, held = review.renew_lease(service.store, lease, body.seconds)
    return Reply({"expires_at": expires_at, "held": held})


@routes.delete("/v1/leases/{lease}", response_model=Released)
def release(lease: Token, service: Serving) -> Response:
    """Ends a lease early. Its items with no verdict go back to their place."""
    return Reply({"released": review.end_lease(service.store, lease)})


@routes.post("/v1/review/{id:path}", response_model=Judged, responses=refusals(*WITH_BODY, 404, 409))
def give_verdict(message_id: MessageId, body: VerdictBody, service: Serving, caller: Calling) -> Response:
    """A person's label for one revision, whether it is in review or was decided."""
    labels = service.deployment.router.labels
    if body.label is not None and body.label not in labels:
        shown = body.label[:MAX_LABEL_CHARACTERS]
        raise InputError(f'"{shown}" is not one of the labels in GET /v1/policy.{suggest(shown, labels)}')
    store, folder, marked = service.store, service.deployment.folder, {}
    answers = checked_answers(folder, body.label, body.outputs)
    judged = look_up(store, message_id, body.revision)
    if judged and judged.audit and (policy := published_policy(store, judged.text("seal") or "")):
        marked = marks(policy, judged.decision or {}, body.label, with_parent(folder, body.label, answers))
    reviewer = caller.name or body.reviewer
    job = review.resolve(
        store,
        message_id,
        body.revision,
        body.label,
        reviewer=reviewer,
        who=caller.who(body.reviewer),
        token=body.token,
        lease=body.lease,
        marks=marked,
        outputs=answers,
        note=body.note,
        overrule=body.overrule,
        overturns=reversed_action(service.deployment.policy, judged.decision if judged else None, body.label),
    )
    if job is None:
        raise unknown()
    if job.text("overturns") or job.overruled:
        service.node.versions.overturns.refresh()
    return Reply(job.report() | ({"yours": body.token == job.text("token")} if body.token else {}))


@routes.delete("/v1/review/{id:path}", response_model=Report, responses=refusals(403, 404, 409))
def withdraw_verdict(
    message_id: MessageId,
    revision: Annotated[str, Query(pattern=REVISION)],
    service: Serving,
    caller: Calling,
    lease: Annotated[str | None, Query(pattern=_TOKEN, description="Gets the item back.")] = None,
    token: Annotated[
        Name | None, Query(description="Undoes only the verdict that was given with it.")
    ] = None,
) -> Response:
    """Undoes the last verdict, if there is one. An item that came from review goes back to its place there.

    A review key undoes only its own.
    """
    own = caller.name if caller.role == "review" else None
    try:
        job = review.withdraw(
            service.store, message_id, revision, lease, who=caller.who(), token=token, reviewer=own
        )
    except Conflict as error:
        raise HTTPException(403 if own else 409, str(error)) from None
    if job is None:
        raise unknown()
    service.node.versions.overturns.refresh()
    return Reply(report_for(caller, job))


@routes.get(
    "/v1/verdicts",
    response_class=Response,
    responses={
        200: {
            "description": f"The columns are {', '.join(COLUMNS)}.",
            "content": {media: {} for media in _MEDIA.values()},
        }
    },
)
def export_verdicts(
    service: Serving, form: Annotated[Literal["jsonl", "csv"], Query(alias="format")] = "jsonl"
) -> Response:
    """Every audit, and every other verdict that has a label, as examples that `triage fit` reads."""
    outputs = [it.name for it in service.deployment.policy.outputs if it.kind != "parent"]
    chunks = (text.encode(errors="replace") for text in as_text(verdict_rows(service.store), form, outputs))
    # The first chunk is read here, where an outage can still become a 503.
    return StreamingResponse(chain([next(chunks)], chunks), media_type=_MEDIA[form])
