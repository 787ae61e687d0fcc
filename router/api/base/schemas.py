"""The bodies that several routes share. A decision's schema comes from `Decision` itself."""

from datetime import datetime
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, StrictInt, model_validator

from triage_router.policies.base.vocabulary import Message
from triage_router.queues.messages import Submission
from triage_router.queues.records import Status
from triage_router.routing.decision import Decision
from triage_router.service.live import MAX_BATCH

MAX_ID_CHARACTERS = 256
MAX_DEADLINE_MS = 30 * 86_400_000
_MOST_FIELDS = 20
REVISION = r"^[0-9a-f]{1,64}$"

Name = Annotated[str, Field(min_length=1, max_length=MAX_ID_CHARACTERS, pattern=r"^[^\x00-\x1f\x7f]+$")]
Note = Annotated[str, Field(max_length=2000)]


def _fits_an_address(name: str | int) -> str | int:
    if name in (".", ".."):
        raise ValueError("clients drop . and .. from an address, so neither can be an id")
    return name


GivenId = Annotated[Name | Annotated[StrictInt, Field(ge=0, lt=10**30)], AfterValidator(_fits_an_address)]

MESSAGE: dict[str, Any] = {"id": "17", "subject": "Order 4471", "text": "My parcel has not arrived."}
DECISION: dict[str, Any] = {
    "id": "17",
    "revision": "b41c07d2e6a95f38",
    "outcome": "decided",
    "label": "order_tracking",
    "confidence": 0.991,
    "tier": "small",
    "reason": "confident",
    "version": "v3f9a51c08de",
    "certificate": "77d0c4e19b2a",
    "candidates": [{"label": "order_tracking", "probability": 0.991}],
    "trace": [
        {"tier": "small", "label": "order_tracking", "confidence": 0.991, "threshold": 0.93, "ms": 3.1}
    ],
}


def few_entries(given: Any, most: int) -> Any:
    """Pydantic checks an object's size last, after it has made an error for each entry."""
    if isinstance(given, dict) and len(given) > most:
        raise ValueError(f"this has {len(given):,} entries, and the limit is {most}")
    return given


def at_most(entries: int) -> BeforeValidator:
    return BeforeValidator(lambda given: few_entries(given, entries))


class Body(BaseModel):
    """An unknown field is refused, since it may be a misspelt deadline."""

    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _few_fields(cls, given: Any) -> Any:
        return few_entries(given, _MOST_FIELDS)


class MessageBody(Body):
    model_config = ConfigDict(json_schema_extra={"examples": [MESSAGE]})

    text: str
    id: GivenId | None = Field(
        None, description="Yours. A number comes back as text. A queued message with none is given one."
    )
    subject: str | None = None
    metadata: dict[str, Any] | None = Field(
        None, description="Anything else, such as the sender and headers."
    )
    deadline_ms: Annotated[StrictInt, Field(ge=0, le=MAX_DEADLINE_MS)] | None = Field(
        None, description="With no decision after so many milliseconds, the message goes to review."
    )

    def submission(self, owner: str = "") -> Submission:
        name = None if self.id is None else str(self.id)
        message = Message(self.text, id=name, subject=self.subject, metadata=self.metadata or {})
        return Submission(message, self.deadline_ms, owner)


class BatchBody(Body):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"messages": [MESSAGE, {"text": "Cancel it."}]}]}
    )

    messages: list[MessageBody] = Field(min_length=1, max_length=MAX_BATCH)

    def submissions(self, owner: str = "") -> list[Submission]:
        return [each.submission(owner) for each in self.messages]


class Verdict(BaseModel):
    label: str | None
    reviewer: str | None
    note: str | None
    at: datetime
    outputs: dict[str, str | list[str]] = Field({}, description="The further outputs that were answered.")


class Appeal(BaseModel):
    note: str | None
    at: datetime
    open: bool = Field(description="It still waits for a person.")


class Report(BaseModel):
    id: str = Field(examples=["17"])
    revision: str = Field(examples=[DECISION["revision"]])
    latest: bool = Field(description="No other text has been submitted under this id since.")
    status: Status
    accepted_at: datetime
    decision: Decision | None = Field(
        description="The router's. A verdict does not change it.", examples=[DECISION]
    )
    verdict: Verdict | None
    overruled: list[Verdict] = Field(description="The verdicts before the one that stands, oldest first.")
    appeal: Appeal | None
    error: str | None = Field(description="Why a dead letter failed.")
