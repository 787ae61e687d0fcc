"""Streams the messages of a file, and writes their rows back as CSV with the results added."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from triage_router.policies.base.phrases import quoted
from triage_router.policies.base.vocabulary import UNFITTED, Columns, Message
from triage_router.reading.files import columns
from triage_router.reading.files.formats import open_table
from triage_router.reading.files.table import Table, fold

# Excel in East Asian locales also starts a formula with the full-width signs.
_FORMULA = re.compile(r" *[\t\r]|[\s\ufeff\0]*[=+\-@＝＋－＠]")
_NUMBER = re.compile(r" *[+-]?([0-9]+([.,][0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)? *")


@dataclass(frozen=True, slots=True)
class Row:
    """`cells` line up with the file's columns. If there is a `problem`, the message has only its id."""

    message: Message
    cells: tuple[str, ...]
    problem: str | None = None


@dataclass(frozen=True, slots=True)
class MessageFile:
    columns: tuple[str, ...]
    rows: Iterator[Row]
    notes: Sequence[str] = ()
    """Sentences for the user. They are complete only once every row has been read."""


@contextmanager
def open_messages(
    source: str | Path,
    *,
    text_columns: Sequence[str] = (),
    fitted: Columns = UNFITTED,
    fields: Sequence[str] = (),
) -> Iterator[MessageFile]:
    """Opens a file, a folder of messages, or "-" for standard input. `fields` go into the metadata."""
    text_columns = [text_columns] if isinstance(text_columns, str) else text_columns
    names = (*columns.TEXT_NAMES, *columns.ID_NAMES, columns.SUBJECT, "label")
    with open_table(source, names, asked=text_columns or fitted.texts, streaming=True) as table:
        yield table_messages(table, text_columns, fitted, fields)


def table_messages(
    table: Table, text_columns: Sequence[str], fitted: Columns, fields: Sequence[str]
) -> MessageFile:
    if not table.columns:
        return MessageFile(("text",), iter(()))
    texts = columns.text_columns_of(table, text_columns, fitted=fitted, fields=fields)
    if not text_columns:
        table.notes.extend(columns.unread_subject(table, texts, fitted, fields))
    # In JSON Lines, the first subject may come long after the lines that gave us the columns.
    if (
        table.keyed
        and len(texts) == 1
        and not (text_columns or fitted.exclusive or columns.present(table, [columns.SUBJECT]))
    ):
        texts = (columns.SUBJECT, *texts)
    return MessageFile(
        table.columns, _rows(table, texts, columns.without(fields, [fitted.label])), table.notes
    )


def _rows(table: Table, texts: Sequence[str], fields: Sequence[str]) -> Iterator[Row]:
    id_column = next((name for name in columns.ID_NAMES if columns.present(table, [name])), "id")
    for position, record in enumerate(table.records, 1):
        problem = record.problem or columns.text_problem(record, texts)
        if not problem and not any(fold(column) in record.values for column in texts):
            problem = f"has no {quoted(texts[-1])}"
        # In a table that was saved column by column, such a list is every message.
        lists = [column for column in texts if table.keyed and isinstance(record.value(column), list)]
        if lists and not problem:
            problem = f"has several texts as its {quoted(lists[0])}; give each message an object of its own"
        name = next(iter(record.get_all(id_column)), str(position))
        message = Message("", id=name) if problem else columns.message_of(record, texts, name, fields)
        yield Row(message, record.cells, problem and f"Row {record.number} {problem}.")


def unused_names(columns: Sequence[str], added: Sequence[str]) -> list[str]:
    """An added column whose name is taken gets `triage_` before it."""
    header = list(columns)
    for name in added:
        while name.casefold() in (column.strip().casefold() for column in header):
            name = f"triage_{name}"
        header.append(name)
    return header[len(columns) :]


class CsvWriter:
    """Writes CSV that is safe to open in a spreadsheet: the input's columns, and then those `added`."""

    def __init__(self, stream: TextIO, columns: Sequence[str], added: Sequence[str]) -> None:
        self._stream = stream
        self._write([*columns, *unused_names(columns, added)])

    def write(self, row: Row, values: Sequence[str | float | None]) -> None:
        self._write([*row.cells, *("" if value is None else str(value) for value in values)])

    def _write(self, cells: Iterable[str]) -> None:
        # The csv module quotes a lone CR only if its line ending has one, but CRLF would double on Windows.
        line = io.StringIO()
        csv.writer(line, lineterminator="\r\n").writerow(map(_escape_formula, cells))
        self._stream.write(line.getvalue()[:-2] + "\n")


def _escape_formula(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell
