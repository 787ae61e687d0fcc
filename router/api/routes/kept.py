"""Routes for what is kept: finding a message, purging old ones, and the activity log."""

from datetime import UTC, date, datetime, time
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, ConfigDict, Field

from triage_router.api.base.body import JsonRoute
from triage_router.api.base.caller import Calling
from triage_router.api.base.context import Serving
from triage_router.api.base.items import ClaimedItem, explained, review_item
from triage_router.api.base.replies import WITH_BODY, Reply, refusals
from triage_router.api.base.schemas import REVISION, Body, Name, Verdict
from triage_router.api.routes.messages import After
from triage_router.policies.base.vocabulary import MAX_LABEL_CHARACTERS
from triage_router.queues.kept.activity import read_activity
from triage_router.queues.kept.purge import purge
from triage_router.queues.kept.search import Wanted, search
from triage_router.queues.messages import look_up
from triage_router.queues.records import Job, Status, split_job

_SHOWN_CHARACTERS = 2000
_DAY_MS = 86_400_000

routes = APIRouter(route_class=JsonRoute, tags=["review"], responses=refusals(422, 503))


class Search(BaseModel):
    model_config = ConfigDict(extra="forbid")

    id: Name | None = Field(
        None, description="This one message, whole and explained. The filters are then unused."
    )
    revision: str | None = Field(None, pattern=REVISION, description="With `id`. By default the latest.")
    q: str = Field(
        "", max_length=300, description="Words that the text, subject, id or metadata must all hold."
    )
    label: str | None = Field(
        None, max_length=MAX_LABEL_CHARACTERS, description="The verdict's, or with none, the router's."
    )
    outcome: Literal[Status, "allow", "block"] | None = Field(
        None, description="A status, or a post's action."
    )
    reviewer: Name | None = Field(None, description="Who gave the verdict that stands.")
    since: date | None = Field(None, description="The first day of arrival, in UTC.")
    until: date | None = Field(None, description="The last one.")
    after: str | None = Field(None, pattern=r"^[0-9]{1,15}-[0-9]{1,15}-[0-9]{1,3}$")
    limit: int = Field(20, ge=1, le=100)

    def wanted(self) -> Wanted:
        days = {"since": (self.since, 0), "before": (self.until, _DAY_MS)}
        times = {
            name: max(int(datetime.combine(day, time(), UTC).timestamp()) * 1000 + more, 0)
            for name, (day, more) in days.items()
            if day
        }
        return Wanted(tuple(dict.fromkeys(self.q.split())), self.label, self.outcome, self.reviewer, **times)


class Found(ClaimedItem):
    status: Status = Field(description="An audit that waits for its verdict reads as review.")
    overruled: list[Verdict]
    error: str | None


class FoundPage(BaseModel):
    items: list[Found] = Field(description=f"Without `id`, a text is cut at {_SHOWN_CHARACTERS} characters.")
    cursor: str | None = Field(description="Send it as `after` for the next page. Null on the last.")


def _found(job: Job) -> dict[str, Any]:
    known = job.report()
    status = "review" if job.blind else known["status"]
    return review_item(job) | {"status": status, "overruled": known["overruled"], "error": known["error"]}


@routes.get("/v1/search", response_model=FoundPage)
def find_messages(asked: Annotated[Search, Query()], service: Serving) -> Response:
    """Finds kept messages, those that changed last first."""
    store, items = service.store, []
    if asked.id is not None:
        if job := look_up(store, asked.id, asked.revision, message=True):
            item = _found(job)
            items.append(item | explained(service.deployment.router, job.message, item["decision"]))
        return Reply({"items": items, "cursor": None})
    names, cursor = search(store, asked.wanted(), asked.after, asked.limit)
    for name in names:
        if job := look_up(store, *split_job(name), message=True):
            item = _found(job)
            items.append(item | {"text": item["text"][:_SHOWN_CHARACTERS]})
    return Reply({"items": items, "cursor": cursor})


Age = Annotated[float, Field(ge=0, le=10**10, strict=True)]


class PurgeBody(Body):
    model_config = ConfigDict(json_schema_extra={"examples": [{"review_older_than": 2_592_000}]})

    review_older_than: Age | None = Field(None, description="In seconds. It covers dead letters too.")
    verdicts_older_than: Age | None = Field(None, description="In seconds.")


class Purged(BaseModel):
    review: int
    verdicts: int


@routes.post("/v1/purge", response_model=Purged, responses=refusals(*WITH_BODY))
def purge_messages(body: PurgeBody, service: Serving, caller: Calling) -> Response:
    """Erases the messages that have waited for a person, or had their verdict, for longer than this."""

    def erased(what: Literal["review", "verdicts"], age: float | None) -> int:
        return 0 if age is None else purge(service.store, what, age, caller.who())

    return Reply(
        {
            "review": erased("review", body.review_older_than),
            "verdicts": erased("verdicts", body.verdicts_older_than),
        }
    )


class Activity(BaseModel):
    at: datetime
    who: str = Field(description="A key's name. A name after a bracket was typed, and is not checked.")
    action: str = Field(description="judged, overruled, undid, appealed, erased, purged or cleared.")
    id: str | None
    revision: str | None
    detail: str | None = Field(description="A verdict's label, or what was purged or cleared.")


class ActivityPage(BaseModel):
    entries: list[Activity]
    cursor: str | None = Field(description="Send it as `after` for the next page. Null on the last.")


@routes.get("/v1/activity", response_model=ActivityPage)
def list_activity(
    service: Serving, after: After = None, limit: Annotated[int, Query(ge=1, le=1000)] = 100
) -> Response:
    """Who did what, newest first."""
    entries, cursor = read_activity(service.store, after, limit)
    return Reply({"entries": entries, "cursor": cursor})
