"""Tells which columns a fit read, which context columns give the label away, and which unused columns might help."""

import re
import shlex
from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from triage_router.fitting.targets import Layout
from triage_router.policies.base.phrases import listed, quoted
from triage_router.policies.base.vocabulary import Message, Sample
from triage_router.policies.proof.association import gives_away, information
from triage_router.reading.context import context_of, lacking
from triage_router.reading.exported import is_export
from triage_router.reading.files import ExampleSet, columns
from triage_router.reading.files.table import fold
from triage_router.reading.origins import says_origins

_MOST_ROWS = 10_000
_ROWS_LOOKED_AT = 100
_LEAST_INFORMATION = 0.01
_BINS = 8
_NUMBER = re.compile(r"[-+]?\d{1,15}(\.\d+)?")
_TIME = re.compile(
    r"\d{4}[-/]\d\d?[-/]\d|\d\d?[-/.](\d\d?|[a-z]{3})[-/.]\d{4}|\d\d?/\d\d?/\d\d|\d:\d\d|^1\d{9}(\d{3})?$"
)
_TIME_NAME = re.compile(r"\b(date|time|timestamp|created|updated|at)$")


def name_columns(found: ExampleSet, layout: Layout) -> Iterator[str]:
    """Where a column was chosen by its name, the others that it could have been are named too."""
    if not found.text_columns or (found.table and found.table.mail):
        return
    taken = [*found.text_columns, found.label_column, *found.fields, *(it.name for it in layout.outputs)]
    absent = lacking((example.original for example in found.examples), found.fields)
    fields = columns.without(found.fields, absent)
    roles = {
        f"the text from {_names(found.text_columns)}": found.text_columns,
        f"the label from {quoted(found.label_column or '')}": found.label_column,
        f"the time from {quoted(layout.time_column or '')}": layout.time_column,
        f"other fields from {_names(fields)}": fields,
    }
    yield f"Read {listed([role for role, given in roles.items() if given])}."
    if found.table is None or says_origins(found) or is_export(found.table):
        return
    if not layout.label_column and (others := columns.rivals(found.table, "label", taken)):
        yield (
            f"The label could also be in {_names(others)}. "
            f"To take another column, give for example --label-column {shlex.quote(others[0])}."
        )
    written = [it for it in columns.without(found.table.columns, taken) if _holds_sentences(found, it)]
    others = list(dict.fromkeys([*columns.rivals(found.table, "text", taken), *written]))
    if others and not layout.text_columns:
        yield f"Did not read {_names(others)}. To choose the text's columns, give --text-column for each."


def _holds_sentences(found: ExampleSet, column: str) -> bool:
    """A subject may go by any name. Its cells differ, and have more words than a person's name."""
    cells = [
        it for record in found.records[:_ROWS_LOOKED_AT] if isinstance(it := record.value(column), str) and it
    ]
    sentences = {it for it in cells if sum(map(str.isalpha, it[:200].split())) > 2}
    return len(sentences) > len(cells) / 3


def _names(names: Sequence[str]) -> str:
    return listed([quoted(name) for name in names], 12)


def advise_on_columns(
    found: ExampleSet, train: Sequence[Sample], used: Sequence[str], spoken_for: Sequence[str | None]
) -> Iterator[str]:
    """It looks at one training row of each group of copies, since copies would vouch for one another."""
    rows = list({sample.group: sample for sample in train}.values())[:_MOST_ROWS]
    if not rows or found.table is None:
        return
    labels = [row.label for row in rows]
    for name in used:
        values = [context_of(row.original, [name]).get(name) for row in rows]
        if gives_away(values, labels) or gives_away(_binned(values), labels):
            yield (
                f"The context column {quoted(name)} nearly gives the label away, so it was probably filled in "
                "after triage. If new messages arrive without it, the accuracy and the certificate will not "
                "hold for them: fit again without it."
            )
    # What a helpdesk's export leaves out of its context, agents may have set after the ticket arrived.
    if says_origins(found) or is_export(found.table):
        return
    record_of = {id(it.message): record for it, record in zip(found.examples, found.records, strict=True)}
    taken = [*found.text_columns, found.label_column, *spoken_for, *used, *columns.ID_NAMES]
    worth = {}
    for name in columns.without(found.table.columns, taken):
        key = fold(name)
        cells = (Message("", metadata={key: record_of[id(row.message)].values.get(key)}) for row in rows)
        values = [context_of(cell, [key]).get(key) for cell in cells]
        if key and not _TIME_NAME.search(key) and _could_be_context(values):
            binned = _binned(values)
            if not (gives_away(values, labels) or gives_away(binned, labels)):
                worth[name] = information(binned, labels)
    if names := sorted((it for it in worth if worth[it] >= _LEAST_INFORMATION), key=lambda it: -worth[it]):
        yield (
            f"Unused columns that say something about the label: {listed([quoted(it) for it in names])}. If one "
            f"is known when a message arrives, it might help. Try --context-column {shlex.quote(names[0])}."
        )


def _could_be_context(values: Sequence[str | None]) -> bool:
    """Ids, times and free text cannot. Amounts also differ in every row, but unlike ids they have decimals."""
    filled = [value for value in values if value]
    if 2 * sum(bool(_TIME.search(it)) or it.count(" ") > 12 for it in filled) >= len(filled):
        return False
    if all(map(_NUMBER.fullmatch, filled)):
        return len(set(filled)) < 0.95 * len(filled) or any("." in it for it in filled)
    return 2 * len(set(filled)) <= len(filled)


def _binned(values: Sequence[str | None]) -> Sequence[Hashable]:
    """A column of many different numbers becomes ranges with equally many rows."""
    numbers = {it: float(it) for it in values if it and _NUMBER.fullmatch(it)}
    if len(numbers) <= 3 * _BINS:
        return values
    edges = np.quantile([numbers[it] for it in values if it in numbers], np.arange(1, _BINS) / _BINS)
    bins: dict[str | None, int] = dict(
        zip(numbers, np.searchsorted(edges, list(numbers.values())).tolist(), strict=True)
    )
    return [bins.get(it, it) for it in values]
