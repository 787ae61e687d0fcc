"""The route that sends a decided message to a person."""

from functools import partial
from typing import Any, Self

from fastapi import APIRouter, HTTPException, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import ConfigDict, Field, model_validator

from triage_router.api.base.body import JsonRoute
from triage_router.api.base.caller import Calling
from triage_router.api.base.context import Serving
from triage_router.api.base.replies import WITH_BODY, Reply, refusals
from triage_router.api.base.schemas import REVISION, Body, GivenId, Note, Report
from triage_router.api.routes.messages import report_for
from triage_router.policies.base.vocabulary import Message
from triage_router.queues.messages import Submission, look_up

routes = APIRouter(route_class=JsonRoute, tags=["review"], responses=refusals(*WITH_BODY, 404, 409, 422, 503))


class AppealBody(Body):
    model_config = ConfigDict(json_schema_extra={"examples": [{"id": "17", "note": "It is a song's title."}]})

    id: GivenId
    revision: str | None = Field(None, pattern=REVISION, description="By default the latest.")
    note: Note | None = Field(None, description="Why it is appealed. The reviewer sees it.")
    text: str | None = Field(None, description="For a message that was never queued, or has expired.")
    subject: str | None = None
    metadata: dict[str, Any] | None = None

    @model_validator(mode="after")
    def _names_one_text(self) -> Self:
        if self.text is None and (self.subject or self.metadata):
            raise ValueError("subject and metadata go with text. Send the text too, or leave them out")
        if self.text is not None and self.revision:
            raise ValueError("the text has its own revision. Send one of the two")
        return self


@routes.post("/v1/appeals", response_model=Report)
async def appeal(body: AppealBody, service: Serving, caller: Calling) -> Response:
    """Sends a message to a person. Its decision, or its verdict if it has one, stands until they have judged it."""
    name, job = str(body.id), None
    send = partial(
        run_in_threadpool, partial(service.intake.appeal, who=caller.who(), owner=caller.owner), name
    )
    if body.text is not None:
        message = Message(body.text, id=name, subject=body.subject, metadata=body.metadata or {})
        (decision,) = await service.live.route([Submission(message)], trial=True)
        job = await send(message.revision, body.note, (message, decision))
    elif found := await run_in_threadpool(look_up, service.store, name, body.revision):
        job = await send(found.revision, body.note) if found.is_open_to(caller.owner) else None
    if job is None:
        raise HTTPException(
            404,
            "No message is stored with this id and revision. If it was never queued or has expired, send its text.",
        )
    return Reply(report_for(caller, job))
