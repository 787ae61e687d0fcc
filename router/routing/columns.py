"""Decisions as the columns of a table."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any, NamedTuple

from triage_router.reading.files.frames import Added
from triage_router.reading.files.messages import Row, unused_names
from triage_router.routing.decision import Decision


class Column(NamedTuple):
    name: str
    value: Callable[[Decision], Any]
    kind: type = str


def decision_columns(*names: str) -> list[Column]:
    return [Column(name, attrgetter(name), {"unread": int, "risk": float}.get(name, str)) for name in names]


def because(decision: Decision) -> str:
    return ", ".join(decision.because or ())


def on_request(*, text: bool, explain: bool) -> list[Column]:
    return [Column("classified", attrgetter("text"))] * text + [Column("because", because)] * explain


def with_problems(rows: Sequence[Row], decisions: Sequence[Decision]) -> list[Decision]:
    """A row that could not be read says why."""
    return [
        replace(decision, reason="unreadable", detail=row.problem) if row.problem else decision
        for row, decision in zip(rows, decisions, strict=True)
    ]


def tabulate(columns: Sequence[Column], decisions: Sequence[Decision]) -> Added:
    names = unused_names((), [it.name for it in columns])
    return {name: (it.kind, list(map(it.value, decisions))) for name, it in zip(names, columns, strict=True)}
