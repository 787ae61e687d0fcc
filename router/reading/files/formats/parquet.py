"""Reads Parquet files, a batch of rows at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count, islice
from typing import Any

from triage_router.policies.base.errors import InputError
from triage_router.reading.files.formats.objects import Item, object_table
from triage_router.reading.files.source import Source
from triage_router.reading.files.table import Table

_BATCH_ROWS = 256
_BUFFER_BYTES = 1 << 20


@contextmanager
def open_parquet(source: Source) -> Iterator[Table]:
    with source.seekable() as stream:
        file = _open(source.name, stream)
        items = map(Item, count(1), _rows(source, file))
        yield object_table(source, list(islice(items, _BATCH_ROWS if source.streaming else None)), items)


def _open(name: str, stream: Any) -> Any:
    from pyarrow.parquet import ParquetFile

    with _reading(name):
        # By default a whole row group is read at once, and that may be the whole file.
        return ParquetFile(stream, buffer_size=_BUFFER_BYTES, pre_buffer=False)


def arrow_batches(path: str, rows: int) -> Iterator[Any]:
    """The file's rows with their own types. A file with none gives one empty batch, which has the columns."""
    from pyarrow import RecordBatch

    with _open(path, path) as file, _reading(path):
        empty = [RecordBatch.from_pylist([], file.schema_arrow)] * (not file.metadata.num_rows)
        yield from empty or file.iter_batches(rows, use_threads=False)


def _rows(source: Source, file: Any) -> Iterator[dict[str, Any]]:
    size = 0
    with _reading(source.name):
        for batch in file.iter_batches(_BATCH_ROWS, use_threads=False):
            size += batch.nbytes
            source.check_size(size)
            for row in zip(*map(column_values, batch.columns), strict=True):
                yield dict(zip(batch.schema.names, row, strict=True))


def column_values(column: Any) -> list[object]:
    import pyarrow

    if pyarrow.types.is_timestamp(column.type):
        # Python's own times have no nanoseconds.
        column = column.cast(pyarrow.timestamp("us", column.type.tz), safe=False)
    values = column.to_pylist(maps_as_pydicts="lossy")
    # Some writers store texts as plain bytes.
    return [it.decode(errors="replace") if isinstance(it, bytes) else it for it in values]


@contextmanager
def _reading(name: str) -> Iterator[None]:
    from pyarrow import ArrowException

    try:
        yield
    except InputError:
        raise
    except (ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(
            f"{name} is a Parquet file that cannot be read ({str(error).strip()[:100]}). Export it again."
        ) from error
