"""`triage route`."""

import os
import queue
import sys
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from triage_router.cli.common.arguments import Folder, TextColumns
from triage_router.cli.common.results import Format, choose_format, printing_to, writing
from triage_router.cli.common.terminal import warn
from triage_router.policies.base.errors import InputError
from triage_router.policies.base.vocabulary import Message
from triage_router.reading.context import lack_warning, lacking
from triage_router.reading.files.formats.parquet import arrow_batches
from triage_router.reading.files.frames import frame_rows
from triage_router.reading.files.messages import MessageFile, Row, open_messages
from triage_router.router import Router
from triage_router.routing.cascade import BATCH
from triage_router.routing.columns import on_request, with_problems
from triage_router.store.folder import RouterFolder
from triage_router.tasks.registry import standing, task_of

_ROW_GROUP = 8 * BATCH


def route(
    folder: Folder,
    file: Annotated[
        str | None,
        typer.Argument(
            help="CSV, TSV, JSON Lines, xlsx, Parquet, eml, mbox or plain lines, or - for standard input."
        ),
    ] = None,
    text: Annotated[
        list[str] | None, typer.Option(help="A message, in place of a file. It may repeat.")
    ] = None,
    form: Annotated[
        Format | None,
        typer.Option("--format", case_sensitive=False, help="By default table on a terminal, else jsonl."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write to this .csv, .jsonl or .parquet file.")
    ] = None,
    text_columns: TextColumns = None,
    examples: Annotated[
        bool, typer.Option("--examples", help="In jsonl, add each candidate's nearest examples.")
    ] = False,
    show_text: Annotated[
        bool, typer.Option("--show-text", help="Add what was classified, once the mail was cleaned.")
    ] = False,
    explain: Annotated[
        bool, typer.Option("--explain", help="Add the words that weighed most for the label. It is slower.")
    ] = False,
) -> None:
    if text and file:
        raise InputError("Give a file or --text, not both.")
    if not text and not file and sys.stdin.isatty():
        raise InputError(
            'There is nothing to route. Give a file, - for standard input, or --text "a message".'
        )
    form = choose_format(form, out, examples=examples)
    opened = RouterFolder.open(folder)
    if opened.evidence is None or opened.evidence.basis == "failed":
        warn(standing(opened).partition("\n")[0])
    failures: set[str] = set()
    baseline, arrivals = task_of(opened).budgets.baseline(opened), Counter[int]()
    unseen, routed = list(opened.plan.policy.context_columns), 0
    added = [*task_of(opened).report.csv_columns(opened), *on_request(text=show_text, explain=explain)]
    with _open(file, text, text_columns or (), opened) as messages, ExitStack() as stack:
        router = Router(opened)
        for context in (_stoppable(), printing_to(out)):
            stack.enter_context(context)
        write = stack.enter_context(writing(form, messages.columns, added, opened, explain=explain))
        typed = form == Format.parquet and file and file.lower().endswith(".parquet")
        batches = (
            _typed_batches(str(file), text_columns or (), opened) if typed else _batches(messages.rows, form)
        )
        for rows, batch in batches:
            routed_now = router.route(
                [it.message for it in rows], examples=examples, text=show_text, explain=explain
            )
            write(rows, decisions := with_problems(rows, routed_now), batch)
            for decision in decisions:
                arrivals.update(baseline.arrival(decision.trace, decision.reason) if baseline else b"")
                if decision.reason == "tier_unavailable" and decision.tier and decision.tier not in failures:
                    failures.add(decision.tier)
                    warn(
                        f"Tier {decision.tier} is unavailable, so its messages go to review: {decision.detail}"
                    )
            unseen, routed = lacking((row.message for row in rows), unseen), routed + len(rows)
    for note in messages.notes:
        warn(note)
    if baseline and (unlike := baseline.warning(arrivals)):
        warn(unlike)
    # Only now is it known, since any row may bring its own keys or metadata.
    if unseen and routed and not text:
        warn(lack_warning("Standard input" if file in (None, "-") else str(file), unseen))


@contextmanager
def _stoppable() -> Iterator[None]:
    """The reading thread may be waiting on a pipe, and Python cannot shut down around it."""
    try:
        yield
    except (KeyboardInterrupt, SystemExit, BrokenPipeError) as stop:
        with suppress(OSError):
            sys.stdout.flush()
        os._exit({KeyboardInterrupt: 130, BrokenPipeError: 141}.get(type(stop), 143))


def _open(
    file: str | None, texts: list[str] | None, asked: Sequence[str], folder: RouterFolder
) -> AbstractContextManager[MessageFile]:

    if not texts:
        return open_messages(
            file or "-", text_columns=asked, fitted=folder.manifest.columns, fields=folder.plan.policy.fields
        )
    rows = (Row(Message(text, id=str(number)), (text,)) for number, text in enumerate(texts, 1))
    return nullcontext(MessageFile(("text",), rows))


def _typed_batches(file: str, asked: Sequence[str], folder: RouterFolder) -> Iterator[tuple[list[Row], Any]]:
    """From Parquet to Parquet, the columns keep their types."""
    for batch in arrow_batches(str(Path(file).expanduser()), _ROW_GROUP):
        yield frame_rows(batch, folder.manifest.columns, folder.plan.policy.fields, asked), batch


def _batches(rows: Iterator[Row], form: Format) -> Iterator[tuple[list[Row], None]]:
    """Whatever has arrived, up to a full batch. A file gives full ones, and a slow pipe is not kept waiting."""
    size, waits = (_ROW_GROUP, True) if form == Format.parquet else (BATCH, False)
    arrived: queue.Queue[Row | Exception | None] = queue.Queue(BATCH)

    def read() -> None:
        try:
            for row in rows:
                arrived.put(row)
            arrived.put(None)
        except Exception as error:
            arrived.put(error)

    threading.Thread(target=read, daemon=True).start()
    batch: list[Row] = []
    while (item := arrived.get()) is not None and not isinstance(item, Exception):
        batch.append(item)
        if len(batch) == size or (arrived.empty() and not waits):
            yield batch, None
            batch = []
    yield batch, None
    if item is not None:
        raise item
