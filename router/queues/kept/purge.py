"""Erases in bulk what would otherwise be kept for ever."""

from typing import Literal

from triage_router.policies.base.phrases import counted
from triage_router.queues.kept.activity import note
from triage_router.queues.store import Store

_AT_A_TIME = 200
_STREAMS = {"review": ("review", "dead"), "verdicts": ("verdicts",)}


def purge(store: Store, what: Literal["review", "verdicts"], older_than: float, who: str) -> int:
    """Erases the revisions that have waited for a person, or had their verdict, for over so many seconds."""
    total = 0
    for stream in _STREAMS[what]:
        more = True
        while more:
            dropped, more = store.run("purge", stream, round(older_than * 1000), _AT_A_TIME)
            total += dropped
    if total:
        note(store, who, "purged", counted(total, "review item" if what == "review" else "verdict"))
    return total
