"""JSON replies, and the one shape of a refusal."""

import json
from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from triage_router.policies.base.errors import InputError, ModelError, TriageError
from triage_router.queues.messages import Conflict, Full
from triage_router.queues.store import RedisFull, RedisUnavailable

_MOST_PROBLEMS = 10
_STATUSES: dict[type[TriageError], int] = {
    Full: 429,
    RedisFull: 429,
    RedisUnavailable: 503,
    ModelError: 503,
    Conflict: 409,
    InputError: 422,
}
_RETRY_AFTER = {429: "1", 503: "2"}
_MEANINGS = {
    400: "The body is not JSON, or is nested too deeply.",
    401: "The Bearer key is missing or wrong.",
    403: "The key's role does not allow this. Or no key is set, and the request names another host or site.",
    404: "There is no such message. It may have expired or been erased.",
    408: "The body arrived too slowly.",
    409: "The item is leased to someone else, already has another verdict, or has no decision yet. "
    "Or the id is another caller's.",
    413: "The body is too large, as sent or once decompressed.",
    415: "The content type is not JSON, or the encoding is not gzip or zstd.",
    422: "A value is missing or not allowed.",
    429: "There is no room now, and nothing was accepted. See Retry-After.",
    503: "Redis or the model is unavailable. It is safe to send the request again, with the same id.",
}
WITH_BODY = (400, 408, 413, 415)


class Reply(Response):
    """JSON in ASCII, because a text may hold half of a surrogate pair, which UTF-8 cannot encode."""

    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return json.dumps(content, separators=(",", ":"), allow_nan=False).encode()


class Problem(BaseModel):
    loc: list[str | int]
    msg: str
    type: str


class Refusal(BaseModel):
    detail: str | list[Problem] = Field(examples=["Too many messages are waiting for a worker."])


def refusals(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """For a route's `responses`: these, and those that any route behind the key can give."""
    header = {"Retry-After": {"description": "Seconds to wait.", "schema": {"type": "integer"}}}
    return {
        status: {"model": Refusal, "description": _MEANINGS[status]}
        | ({"headers": header} if status in _RETRY_AFTER else {})
        for status in sorted({401, 403, 429, *statuses})
    }


def refuse(status: int, detail: object, headers: Mapping[str, str] | None = None) -> Response:
    wait = {"Retry-After": _RETRY_AFTER[status]} if status in _RETRY_AFTER else {}
    return Reply({"detail": detail}, status, {**wait, **(headers or {})})


def handle_errors(app: FastAPI) -> None:
    async def ours(_: Request, error: Exception) -> Response:
        return refuse(next(_STATUSES[kind] for kind in type(error).__mro__ if kind in _STATUSES), str(error))

    for kind in _STATUSES:
        app.add_exception_handler(kind, ours)

    @app.exception_handler(HTTPException)
    async def refused(request: Request, error: HTTPException) -> Response:
        unrouted = error.status_code == 404 and "route" not in request.scope
        detail = "There is no such route. /openapi.json lists them." if unrouted else error.detail
        return refuse(error.status_code, detail, error.headers)

    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> Response:
        # FastAPI's own reply quotes the input, which then ends up in the caller's logs.
        problems = error.errors()[:_MOST_PROBLEMS]
        return refuse(422, [{name: each[name] for name in Problem.model_fields} for each in problems])
