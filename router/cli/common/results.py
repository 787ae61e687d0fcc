"""The formats that `triage route` writes its results in."""

import json
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from enum import StrEnum
from pathlib import Path
from typing import Any, TypeAlias

from triage_router.policies.base.errors import InputError
from triage_router.policies.base.phrases import cell
from triage_router.reading.files.frames import with_columns
from triage_router.reading.files.messages import CsvWriter, Row, unused_names
from triage_router.routing.columns import Column, because, tabulate
from triage_router.routing.decision import Decision
from triage_router.store.folder import RouterFolder
from triage_router.tasks.registry import task_of

Write: TypeAlias = Callable[[Sequence[Row], Sequence[Decision], Any], None]
"""Takes a batch of rows, their decisions, and the rows as an Arrow batch where they came as one."""


class Format(StrEnum):
    table = "table"
    jsonl = "jsonl"
    csv = "csv"
    parquet = "parquet"


def choose_format(given: Format | None, out: Path | None, *, examples: bool) -> Format:
    if out and not given and (given := Format.__members__.get(out.suffix.lower()[1:])) is None:
        raise InputError(f"--out {out}: give a name that ends in .csv, .jsonl or .parquet, or add --format.")
    form = given or (Format.table if sys.stdout.isatty() and not examples else Format.jsonl)
    if examples and form != Format.jsonl:
        raise InputError("--examples needs --format jsonl.")
    if form == Format.parquet and not out and sys.stdout.isatty():
        raise InputError("Parquet cannot be shown on a terminal. Add --out routed.parquet.")
    return form


@contextmanager
def printing_to(out: Path | None) -> Iterator[None]:
    """The file appears only once it is whole, so it may be the input too."""
    if out is None:
        yield
        return
    draft = (out := out.expanduser()).with_name(f".{out.name}.part")
    try:
        with draft.open("w", encoding="utf-8", errors="backslashreplace") as file, redirect_stdout(file):
            yield
        draft.replace(out)
    except OSError as error:
        raise InputError(f"{out} cannot be written: {error.strerror}.") from error
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def writing(
    form: Format, columns: Sequence[str], added: Sequence[Column], folder: RouterFolder, *, explain: bool
) -> Iterator[Write]:
    """`columns` are the input's."""
    if form == Format.parquet:
        with _parquet(columns, added) as write_batch:
            yield write_batch
        return
    write = (
        _json_line
        if form == Format.jsonl
        else _csv(columns, added)
        if form == Format.csv
        else _table(folder, explain)
    )

    def write_rows(rows: Sequence[Row], decisions: Sequence[Decision], _: Any) -> None:
        for row, decision in zip(rows, decisions, strict=True):
            write(row, decision)
        sys.stdout.flush()

    yield write_rows


def _json_line(_: Row, decision: Decision) -> None:
    print(json.dumps(decision.to_dict()))


def _csv(columns: Sequence[str], added: Sequence[Column]) -> Callable[[Row, Decision], None]:
    writer = CsvWriter(sys.stdout, columns, [it.name for it in added])
    return lambda row, decision: writer.write(row, [it.value(decision) for it in added])


@contextmanager
def _parquet(columns: Sequence[str], added: Sequence[Column]) -> Iterator[Write]:
    """Columns that came from another format are strings."""
    import pyarrow
    from pyarrow.parquet import ParquetWriter

    writer: Any = None

    def write(rows: Sequence[Row], decisions: Sequence[Decision], batch: Any) -> None:
        nonlocal writer
        if batch is None:
            # Parquet holds only valid UTF-8, which half of a surrogate pair is not.
            cells = [[row.cells[at].encode(errors="replace") for row in rows] for at in range(len(columns))]
            batch = pyarrow.record_batch(
                [pyarrow.array(it, pyarrow.string()) for it in cells], unused_names((), columns)
            )
        batch = with_columns(batch, tabulate(added, decisions))
        writer = writer or stack.enter_context(ParquetWriter(sys.stdout.buffer, batch.schema))
        writer.write_batch(batch)

    with ExitStack() as stack:
        yield write


def _table(folder: RouterFolder, explain: bool) -> Callable[[Row, Decision], None]:
    # Widths are fixed beforehand, so that rows can be printed as they come.
    more = [*task_of(folder).report.table_columns(folder), *[("because", 28, because)] * explain]
    widths = (8, 7, max(*map(len, folder.manifest.names), 9) + 1, 10, 8, 16, *(it[1] for it in more), 50)

    def line(*values: str) -> None:
        print("  ".join(map(cell, values, widths)).rstrip())

    def write(row: Row, decision: Decision) -> None:
        guess = f"{decision.candidates[0].label}?" if decision.candidates else ""
        unread = f"({decision.unread:,} characters unread) " * bool(decision.unread)
        shown = row.problem or unread + (decision.text or row.message.content)
        sureness = f"{decision.confidence:.3f}"
        line(
            decision.id or "",
            decision.action or decision.outcome,
            decision.label or guess,
            sureness,
            decision.tier or "",
            decision.reason,
            *(value(decision) for *_, value in more),
            shown,
        )

    line("id", "outcome", "label", "confidence", "tier", "reason", *(it[0] for it in more), "text")
    return write
