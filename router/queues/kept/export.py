"""People's verdicts as a file of examples, which `triage fit` and `triage refit` read."""

import io
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal

from triage_router.policies.base.errors import InputError
from triage_router.policies.base.vocabulary import Message
from triage_router.queues.messages import walk
from triage_router.queues.store import Store
from triage_router.reading.files import CsvWriter, Row
from triage_router.reading.files.table import fold
from triage_router.store.folder import write_atomically

COLUMNS = ("text", "label", "id", "revision", "time", "reviewer", "audit", "subject", "metadata")
_CHUNK_CHARACTERS = 65_536


def verdict_rows(store: Store) -> Iterator[dict[str, Any]]:
    """One row for each verdict, oldest first.

    A verdict with no answer teaches nothing, so it is left out unless it is an audit's. Without those, the
    audits would no longer be a random sample.
    """
    for job in walk(store, "verdicts", messages=True):
        verdict = job.verdict
        if verdict is None or not (verdict["label"] is not None or job.audit or "outputs" in verdict):
            continue
        message = job.message
        optional = {"subject": message.subject, "metadata": message.metadata}
        yield {
            "text": message.text,
            "label": verdict["label"],
            "id": job.id,
            "revision": message.revision,
            "time": verdict["at"],
            "reviewer": verdict["reviewer"] or "",
            "audit": job.audit,
            **{name: value for name, value in optional.items() if value},
            **{name: it for name, it in verdict.get("outputs", {}).items() if fold(name) not in COLUMNS},
        }


def teaches(row: dict[str, Any]) -> bool:
    return bool(row["label"] or row.keys() - COLUMNS)


def as_text(
    rows: Iterable[dict[str, Any]], form: Literal["csv", "jsonl"], outputs: Iterable[str] = ()
) -> Iterator[str]:
    """The file in chunks, so that it can be streamed. There is always at least one, which may be empty."""
    text, columns = io.StringIO(), [*COLUMNS, *(name for name in outputs if fold(name) not in COLUMNS)]
    table = CsvWriter(text, columns, ()) if form == "csv" else None
    for row in rows:
        if table:
            table.write(Row(Message(row["text"]), tuple(_cell(row.get(name)) for name in columns)), ())
        else:
            text.write(json.dumps(row) + "\n")
        if text.tell() >= _CHUNK_CHARACTERS:
            yield text.getvalue()
            text.seek(0)
            text.truncate()
    yield text.getvalue()


def save_rows(rows: Iterable[dict[str, Any]], path: Path) -> None:
    """A CSV file starts with a byte order mark, without which Excel would not read it as UTF-8."""
    is_csv = path.suffix.lower() == ".csv"
    rows = list(rows)
    outputs = dict.fromkeys(name for row in rows for name in row)
    text = "".join(as_text(rows, "csv" if is_csv else "jsonl", outputs))
    try:
        write_atomically(path.expanduser(), text.encode("utf-8-sig" if is_csv else "utf-8", errors="replace"))
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from error


def _cell(value: object) -> str:
    return "" if value is None else value if isinstance(value, str) else json.dumps(value)
