"""Finds kept messages by their words, label, outcome or date. It reads the queues' own streams, and has no index."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from triage_router.queues.records import encode, entry_order
from triage_router.queues.store import Store
from triage_router.queues.work import known_tiers

_AT_A_TIME = 1000
"""Entries in one call, so that Redis serves others in between."""
_NEVER = 10**15
_Place = tuple[int, int, int]


@dataclass(frozen=True, slots=True)
class Wanted:
    """A message must meet every condition that is given. The times are of its arrival, in milliseconds."""

    words: tuple[str, ...] = ()
    label: str | None = None
    outcome: str | None = None
    reviewer: str | None = None
    since: int = 0
    before: int = _NEVER


def search(store: Store, wanted: Wanted, after: str | None, limit: int) -> tuple[list[str], str | None]:
    """The jobs' names, by their last change and newest first, and the cursor of the next page if there may be one."""
    streams = ["verdicts", "review", "results", "dead", *(f"tier:{it}" for it in sorted(known_tiers(store)))]
    time, turn, source = map(int, (after or f"{_NEVER}-0-0").split("-"))
    found = [
        _matches(store, stream, at, f"{'(' * (at >= source and time > 0)}{time}-{turn}", wanted, limit)
        for at, stream in enumerate(streams)
        if _may_hold(stream, wanted)
    ]
    page = list(islice(heapq.merge(*found, reverse=True), limit))
    cursor = "-".join(map(str, page[-1][0])) if len(page) == limit else None
    return list(dict.fromkeys(name for _, name in page)), cursor


def _may_hold(stream: str, wanted: Wanted) -> bool:
    if wanted.reviewer:
        return stream == "verdicts"
    if stream.startswith("tier:"):
        return wanted.outcome in (None, "queued") and wanted.label is None
    return wanted.outcome in (None, "dead") if stream == "dead" else wanted.outcome not in ("queued", "dead")


def _matches(
    store: Store, stream: str, source: int, newest: str, wanted: Wanted, limit: int
) -> Iterator[tuple[_Place, str]]:
    conditions: list[str | bytes | int] = [wanted.since, wanted.before]
    conditions += [_quoted(wanted.label), wanted.outcome or "", _quoted(wanted.reviewer)]
    for word in wanted.words:
        # Redis folds the case of ASCII letters only.
        cases = (word, word.lower(), word.capitalize(), word.upper())
        spellings = {encode(it)[1:-1].lower() for it in cases}
        conditions += [len(spellings), *spellings]
    while newest != "(":
        found, last = store.run("search", stream, newest, _AT_A_TIME, limit, *conditions)
        yield from (((*entry_order(entry.decode()), source), name.decode()) for entry, name in found)
        newest = f"({last.decode()}"


def _quoted(name: str | None) -> bytes:
    return b"" if name is None else encode(name)
