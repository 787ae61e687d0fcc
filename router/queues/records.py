"""What is stored for a message, as bytes and as objects.

Messages and states are written field by field, and read with the defaults for fields that they lack. So a
later release can add a field, and still read what waits in a queue.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import UTC, datetime
from typing import Any, Literal, Self, TypeAlias, cast

from pydantic import TypeAdapter

from triage_router.policies.base.errors import TriageError
from triage_router.policies.base.vocabulary import Message
from triage_router.policies.state import STATE_FORMAT, State

Status: TypeAlias = Literal["queued", "decided", "review", "resolved", "dead"]

_STATE = TypeAdapter(State)
_MESSAGE_FIELDS = [each.name for each in fields(Message)]


def encode(value: Any) -> bytes:
    # A client that cuts a text in the middle of an emoji sends half of a surrogate pair.
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode("utf-8", "surrogatepass")


def encode_message(message: Message) -> bytes:
    return encode({name: getattr(message, name) for name in _MESSAGE_FIELDS})


def decode_message(stored: bytes) -> Message:
    return Message(**{name: value for name, value in json.loads(stored).items() if name in _MESSAGE_FIELDS})


def encode_state(state: State) -> bytes:
    return encode(_STATE.dump_python(state))


def decode_state(stored: bytes) -> State:
    plain = json.loads(stored)
    if plain.get("format", STATE_FORMAT) > STATE_FORMAT:
        raise TriageError("A newer release began this message. Upgrade triage-router on this worker.")
    return _STATE.validate_python(plain)


def job_name(message_id: str, revision: str) -> str:
    return f"{revision}:{message_id}"


def split_job(name: str) -> tuple[str, str]:
    """The message's id, and its revision."""
    revision, _, message_id = name.partition(":")
    return message_id, revision


def entry_order(entry: str) -> tuple[int, int]:
    """A stream entry's time in milliseconds, and its place within that millisecond."""
    time, _, place = entry.partition("-")
    return int(time), int(place)


def timestamp(ms: int) -> str:
    return datetime.fromtimestamp(ms / 1000, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _dated(stored: bytes, ms: bytes | int) -> dict[str, Any]:
    return {"note": None, **json.loads(stored), "at": timestamp(int(ms))}


def as_mapping(flat: Sequence[Any]) -> dict[str, Any]:
    return {name.decode(): value for name, value in zip(flat[::2], flat[1::2], strict=True)}


@dataclass(frozen=True, slots=True)
class Job:
    """One revision of one message, as it stood at `now` on Redis's clock."""

    id: str
    revision: str
    latest: bool
    """No other text has been submitted under this id since."""
    now: int
    stored: Mapping[str, bytes]

    @classmethod
    def read(cls, described: Sequence[Any], now: int) -> Self:
        name, latest, flat = described
        message_id, revision = split_job(name.decode())
        stored = as_mapping(flat)
        return cls(message_id, revision, latest.decode() == revision or "copy" in stored, now, stored)

    @property
    def name(self) -> str:
        return job_name(self.id, self.revision)

    @property
    def exists(self) -> bool:
        return "status" in self.stored

    @property
    def status(self) -> Status:
        return cast(Status, self.text("status"))

    @property
    def message(self) -> Message:
        """Only a job that was read with `messages` has it."""
        return decode_message(self.stored["message"])

    @property
    def decision(self) -> dict[str, Any] | None:
        return json.loads(self.stored["decision"]) if "decision" in self.stored else None

    @property
    def verdict(self) -> dict[str, Any] | None:
        if "verdict" not in self.stored:
            return None
        given = self.stored.get("verdict_at") or entry_order(self.stored["verdict_entry"].decode())[0]
        return _dated(self.stored["verdict"], given)

    @property
    def overruled(self) -> list[dict[str, Any]]:
        """The verdicts before the one that stands, oldest first."""
        names = (f"overruled:{at + 1}" for at in range(int(self.stored.get("overruled", 0))))
        return [_dated(self.stored[f"{name}:verdict"], self.stored[f"{name}:at"]) for name in names]

    @property
    def appeal(self) -> dict[str, Any] | None:
        if "appeal" not in self.stored:
            return None
        return _dated(self.stored["appeal"], self.stored["appealed"]) | {"open": self.waits}

    @property
    def waits(self) -> bool:
        """It is in the review queue. An audit or an appeal is there whatever its status."""
        return "review" in self.stored

    @property
    def audit(self) -> bool:
        """It was drawn at random, so a person sees it whatever the router made of it."""
        return "audit" in self.stored

    @property
    def blind(self) -> bool:
        """It is an audit with no verdict yet, so reviewers must not see the router's decision."""
        return self.audit and "verdict" not in self.stored

    def is_open_to(self, owner: str) -> bool:
        """A submit key reads only its own messages. Any other caller has an empty name here."""
        return not owner or self.text("owner") == owner

    @property
    def leased_until(self) -> str | None:
        ends = int(self.stored.get("leased_until", 0))
        return timestamp(ends) if ends > self.now else None

    @property
    def accepted_at(self) -> str:
        return timestamp(int(self.stored["accepted"]))

    def text(self, name: str) -> str | None:
        return self.stored[name].decode() if name in self.stored else None

    def report(self, status: str | None = None) -> dict[str, Any]:
        """All that is known but the text. With an earlier `status`, what was known then."""
        status = status or self.status
        return {
            "id": self.id,
            "revision": self.revision,
            "latest": self.latest,
            "status": status,
            "accepted_at": self.accepted_at,
            "decision": None if status == "dead" else self.decision,
            "verdict": self.verdict if status == "resolved" else None,
            "overruled": self.overruled if status == "resolved" else [],
            "appeal": self.appeal if status == self.status else None,
            "error": self.text("error") if status == "dead" else None,
        }

    def event(self, entry: str) -> dict[str, Any] | None:
        """The change that this entry of the feed stands for, unless the job has expired since."""
        status = self.text(f"event:{entry}")
        return None if status is None else {"type": "result", "event": entry, **self.report(status)}
