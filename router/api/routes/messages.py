"""Routes for queued messages."""

import asyncio
import time
from dataclasses import asdict
from typing import Annotated, Any, Literal

from fastapi import APIRouter, HTTPException, Path, Query, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field

from triage_router.api.base.body import JsonRoute
from triage_router.api.base.caller import Caller, Calling
from triage_router.api.base.context import Serving
from triage_router.api.base.replies import WITH_BODY, Reply, refusals
from triage_router.api.base.schemas import DECISION, REVISION, BatchBody, MessageBody, Report
from triage_router.queues.messages import erase, look_up, read_results
from triage_router.queues.records import Job, Status
from triage_router.shortlist.words.ngrams import forget_words

_POLL = 0.1
_CURSOR = r"^[0-9]{1,15}-[0-9]{1,15}$"

routes = APIRouter(route_class=JsonRoute, tags=["queues"], responses=refusals(422, 503))

MessageId = Annotated[str, Path(alias="id", examples=["17"])]
After = Annotated[str | None, Query(pattern=_CURSOR, description="The cursor of the last reply.")]


class Receipt(BaseModel):
    id: str = Field(examples=["17"])
    revision: str = Field(examples=[DECISION["revision"]])
    status: Status
    duplicate: bool = Field(description="This id with this text was known, so nothing was queued.")


class Receipts(BaseModel):
    messages: list[Receipt]


class Event(Report):
    type: Literal["result"] = Field(description="Skip any other type, since more may be added.")
    event: str = Field(description="Names this change of status.", examples=["1798234567890-0"])


class Results(BaseModel):
    results: list[Event]
    cursor: str = Field(description="Send it as `after` to go on from here.", examples=["1798234567890-0"])
    missed: bool = Field(description="Results after your cursor expired before you read them.")


class Erased(BaseModel):
    id: str = Field(examples=["17"])
    revisions: int = Field(examples=[1])


def unknown() -> HTTPException:
    return HTTPException(
        404, "There is no message with this id and revision. It may have expired or been erased."
    )


def report_for(caller: Caller, job: Job) -> dict[str, Any]:
    """A reviewer's key does not get the router's decision on an audit that waits for its verdict."""
    return job.report() | (
        {"status": "review", "decision": None} if caller.role == "review" and job.blind else {}
    )


@routes.post("/v1/messages", status_code=202, response_model=Receipt, responses=refusals(*WITH_BODY, 409))
async def submit(body: MessageBody, service: Serving, caller: Calling) -> Response:
    """Queues a message. The answer comes once Redis has it."""
    (receipt,) = await service.intake.accept([body.submission(caller.owner)])
    return Reply(asdict(receipt), 202)


@routes.post(
    "/v1/messages/batch", status_code=202, response_model=Receipts, responses=refusals(*WITH_BODY, 409)
)
async def submit_batch(body: BatchBody, service: Serving, caller: Calling) -> Response:
    """Queues all of the messages, or none."""
    receipts = await service.intake.accept(body.submissions(caller.owner))
    return Reply({"messages": [asdict(receipt) for receipt in receipts]}, 202)


@routes.get("/v1/messages/{id:path}", response_model=Report, responses=refusals(404))
def read_message(
    message_id: MessageId,
    service: Serving,
    caller: Calling,
    revision: Annotated[str | None, Query(pattern=REVISION, description="By default the latest.")] = None,
) -> Response:
    """A message's status, with its decision and verdict once it has them."""
    if (job := look_up(service.store, message_id, revision)) is None or not job.is_open_to(caller.owner):
        raise unknown()
    return Reply(report_for(caller, job))


@routes.delete("/v1/messages/{id:path}", response_model=Erased, responses=refusals(404))
def erase_message(message_id: MessageId, service: Serving, caller: Calling) -> Response:
    """Erases every revision, with its decisions, verdicts, feed entries and unsent callbacks."""
    revisions = erase(service.store, message_id, caller.who())
    forget_words()
    if not revisions:
        raise unknown()
    return Reply({"id": message_id, "revisions": revisions})


@routes.get("/v1/results", response_model=Results)
async def read_feed(
    service: Serving,
    caller: Calling,
    after: After = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    wait: Annotated[float, Query(ge=0, le=30, description="Seconds to wait if there is nothing new.")] = 0,
) -> Response:
    """Every decision, verdict and dead letter, in the order that they happened. A submit key gets its own."""
    deadline = time.monotonic() + wait
    while True:
        page = await run_in_threadpool(read_results, service.store, after, limit, caller.owner)
        if page["results"] or page["missed"] or service.node.draining:
            return Reply(page)
        if caller.owner and page["cursor"] != after:
            after = page["cursor"]
        elif time.monotonic() >= deadline:
            return Reply(page)
        else:
            await asyncio.sleep(_POLL)
