"""Messages from a pandas, Polars or Arrow table, and that table with columns added."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any, TypeAlias

from triage_router.policies.base.errors import InputError
from triage_router.policies.base.vocabulary import Columns, Message
from triage_router.reading.files.in_memory import column_names, frame_table
from triage_router.reading.files.messages import Row, table_messages, unused_names

Added: TypeAlias = Mapping[str, tuple[type, Sequence[Any]]]
"""By name, each column's type (str, float or int) and its values, of which any may be None."""


def _library(frame: object) -> str | None:
    modules = (kind.__module__.partition(".")[0] for kind in type(frame).__mro__)
    return next((it for it in modules if it in ("pandas", "polars", "pyarrow")), None)


def is_frame(given: object) -> bool:
    return _library(given) is not None and hasattr(type(given), "columns")


def frame_rows(
    frame: Any, fitted: Columns, fields: Sequence[str], text_columns: Sequence[str] = ()
) -> list[Row]:
    """Its columns are read as a file's are."""
    if not hasattr(frame, "shape"):
        raise InputError("A lazy frame has no rows yet. Call .collect() on it first.")
    return list(table_messages(frame_table(frame), text_columns, fitted, fields).rows)


def frame_messages(frame: Any, fitted: Columns, fields: Sequence[str]) -> list[Message]:
    return [row.message for row in frame_rows(frame, fitted, fields)]


def with_columns(frame: Any, added: Added) -> Any:
    """The types do not depend on the values, so every batch of a large job has the same schema."""
    columns = dict(zip(unused_names(column_names(frame), list(added)), added.values(), strict=True))
    library: Any = import_module(name := _library(frame) or "")
    if name == "pandas":
        types = {str: "string", float: "Float64", int: "Int64"}
        return frame.assign(
            **{it: library.array(values, types[kind]) for it, (kind, values) in columns.items()}
        )
    if name == "polars":
        return frame.with_columns(
            library.Series(it, values, dtype=kind) for it, (kind, values) in columns.items()
        )
    types = {str: library.string(), float: library.float64(), int: library.int64()}
    for column, (kind, values) in columns.items():
        frame = frame.append_column(column, library.array(values, types[kind]))
    return frame
