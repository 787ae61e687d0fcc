"""Routes that answer with a decision."""

from contextlib import suppress
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query, Request, Response
from pydantic import BaseModel, ValidationError

from triage_router.api.base.body import Handler, JsonRoute
from triage_router.api.base.caller import Caller, Calling
from triage_router.api.base.context import Serving
from triage_router.api.base.replies import WITH_BODY, Reply, refusals
from triage_router.api.base.schemas import DECISION, BatchBody, MessageBody
from triage_router.routing.decision import Decision


class _Quick(JsonRoute):
    """FastAPI takes as long to gather a route's arguments as a router takes to decide an easy message.

    So a valid request with no query goes straight to its function. Any other takes the usual way.
    """

    def inner_handler(self) -> Handler:
        usual, model = super().inner_handler(), self.endpoint.__annotations__["body"]

        async def handle(request: Request) -> Response:
            body = None
            if not request.scope["query_string"] and await request.body():
                with suppress(ValidationError):
                    body = model.model_validate(await request.json())
            if body is None:
                return await usual(request)
            reply: Response = await self.endpoint(body, request.app.state.service, request.scope["caller"])
            return reply

        return handle


routes = APIRouter(route_class=_Quick, tags=["routing"], responses=refusals(*WITH_BODY, 422))

_EXAMPLES = (
    "Adds each candidate's nearest examples. They are other customers' words, so a submit key gets 403."
)
Examples = Annotated[bool, Query(description=_EXAMPLES)]
Text = Annotated[bool, Query(description="Adds what was classified, once cleaned and cut.")]
Explain = Annotated[bool, Query(description="Adds `because`: the words that weighed most. It is slower.")]
Trial = Annotated[
    bool, Query(description="The message is no real arrival, and is neither counted nor audited.")
]


class Decisions(BaseModel):
    decisions: list[Decision]


def _check_examples(caller: Caller, examples: bool) -> None:
    if examples and caller.role != "admin":
        raise HTTPException(
            403, "The nearest examples are other customers' words, so they take an admin key."
        )


def _example(content: Any) -> dict[str, Any]:
    """For a route's `responses`."""
    return {"content": {"application/json": {"example": content}}}


@routes.post("/v1/route", response_model=Decision, responses={200: _example(DECISION)})
async def route(
    body: MessageBody,
    service: Serving,
    caller: Calling,
    examples: Examples = False,
    text: Text = False,
    explain: Explain = False,
    trial: Trial = False,
) -> Response:
    """Decides one message now. It is not queued, so on `review` it is for the caller to find a person."""
    _check_examples(caller, examples)
    (decision,) = await service.live.route(
        [body.submission()], examples=examples, text=text, explain=explain, trial=trial
    )
    return Reply(decision.to_dict())


@routes.post(
    "/v1/route/batch", response_model=Decisions, responses={200: _example({"decisions": [DECISION]})}
)
async def route_batch(
    body: BatchBody,
    service: Serving,
    caller: Calling,
    examples: Examples = False,
    text: Text = False,
    explain: Explain = False,
) -> Response:
    """One decision for each message, in order."""
    _check_examples(caller, examples)
    decisions = await service.live.route(body.submissions(), examples=examples, text=text, explain=explain)
    return Reply({"decisions": [decision.to_dict() for decision in decisions]})
