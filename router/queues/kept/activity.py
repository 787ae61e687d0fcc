"""The activity log: who judged, overruled, undid, appealed, erased, purged and cleared what. It holds no text."""

from typing import Any

from triage_router.queues.records import entry_order, split_job, timestamp
from triage_router.queues.store import Store


def note(store: Store, who: str, action: str, detail: str) -> None:
    """For what concerns no single message. A change to one is logged by the script that makes it."""
    store.run("note", who, action, "", detail)


def read_activity(store: Store, after: str | None, limit: int) -> tuple[list[dict[str, Any]], str | None]:
    """Newest first, and the cursor of the next page if there may be one."""
    with store.client() as client:
        found = client.xrevrange(f"{store.prefix}activity", f"({after}" if after else "+", count=limit)
    entries = []
    for entry, stored in found:
        who, action, job, detail = (stored[name].decode() for name in (b"who", b"action", b"job", b"detail"))
        message_id, revision = split_job(job)
        entries.append(
            {"at": timestamp(entry_order(entry.decode())[0]), "who": who, "action": action}
            | {"id": message_id or None, "revision": revision or None, "detail": detail or None}
        )
    return entries, found[-1][0].decode() if len(found) == limit else None
