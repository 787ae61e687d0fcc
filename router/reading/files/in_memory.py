"""Reads DataFrames and (text, label) pairs as tables."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Protocol, runtime_checkable

from triage_router.policies.base.errors import InputError
from triage_router.policies.base.vocabulary import Message
from triage_router.reading.files.columns import GIVEN
from triage_router.reading.files.formats.parquet import column_values
from triage_router.reading.files.nested import members
from triage_router.reading.files.table import (
    Record,
    Table,
    cell_text,
    distinct_names,
    fold,
    gathered,
    keyed_values,
    make_record,
)


@runtime_checkable
class DataFrame(Protocol):
    """The part of a pandas, Polars or Arrow table that we use, so that no such library has to be imported."""

    @property
    def columns(self) -> Any: ...

    def __getitem__(self, key: Any, /) -> Any: ...


def column_names(frame: Any) -> list[str]:
    return [str(column) for column in (frame.schema.names if hasattr(frame, "to_pylist") else frame.columns)]


def _rows(frame: Any) -> Any:
    if hasattr(frame, "to_pylist"):
        return zip(*map(column_values, frame.columns), strict=True)
    return frame.iter_rows() if hasattr(frame, "iter_rows") else frame.itertuples(index=False, name=None)


def frame_table(frame: Any) -> Table:
    columns = tuple(column.strip() for column in column_names(frame))
    keys = [fold(column) for column in columns]
    values = [gathered(keys, [_text(cell) for cell in row]) for row in _rows(frame)]
    nested = distinct_names(path for row in values for path, _ in members(row))
    records = (make_record(number, (), keyed_values(row)) for number, row in enumerate(values, 1))
    return Table("The DataFrame", columns, records, nested=tuple(nested.values()))


def pairs_table(pairs: Iterable[Any]) -> Table:
    if isinstance(pairs, Mapping | bytes) or not isinstance(pairs, Iterable):
        raise InputError(
            f"The examples are of type {type(pairs).__name__}. "
            "Give a path, a DataFrame, or a list of (text, label) pairs."
        )
    return Table("The list of examples", ("text", "label"), _pair_records(pairs))


def _pair_records(pairs: Iterable[Any]) -> Iterator[Record]:
    for number, pair in enumerate(pairs, 1):
        try:
            # These would unpack too, into letters or keys.
            text, label = [] if isinstance(pair, str | bytes | Mapping | set) else pair
        except (TypeError, ValueError):
            raise InputError(
                f"Example {number} is {pair!r:.60}. Give each as a (text, label) pair, "
                'such as ("my card never came", "card_arrival").'
            ) from None
        content = text.content if isinstance(text, Message) else _text(text)
        yield make_record(number, (), {"text": content, "label": _text(label), GIVEN: text})


def _text(value: object) -> object:
    """Containers stay containers, so that a list of labels is reported and not read as one label."""
    if isinstance(value, dict):
        return value
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    if isinstance(value, Iterable) and (
        isinstance(value, list | tuple | set) or getattr(value, "shape", None)
    ):
        return [_text(item) for item in value]
    if type(value).__name__ in ("NAType", "NaTType"):
        return ""
    # NumPy's float32 is not a float.
    return cell_text(value.item() if hasattr(value, "item") else value)
