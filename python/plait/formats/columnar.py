"""Streams the rows of Parquet and Arrow files, with pyarrow."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from plait.errors import InputError
from plait.formats.data_file import DataFile
from plait.formats.row import ROW_LIMIT, TOO_LONG, Row

PARQUET = b"PAR1\x15"
ARROW_FILE = b"ARROW1\0"
ARROW_STREAM = b"\xff\xff\xff\xff"
ROWS_AT_ONCE = 256


def is_columnar(file: DataFile) -> bool:
    named = file.suffix in (".parquet", ".arrow")
    return named or file.start.startswith((PARQUET, ARROW_FILE, ARROW_STREAM))


def read_columnar(file: DataFile) -> Iterator[Row]:
    count = 0
    with _opened(file) as (schema, batches):
        names = schema.names
        for batch in batches:
            for begin in range(0, batch.num_rows, ROWS_AT_ONCE):
                part = batch.slice(begin, ROWS_AT_ONCE)
                may_be_too_long = part.nbytes > ROW_LIMIT
                for index, cells in enumerate(zip(*map(_cells_of, part.columns), strict=True)):
                    count += 1
                    if may_be_too_long and part.slice(index, 1).nbytes > ROW_LIMIT:
                        raise InputError(f"{file.path}, row {count}: {TOO_LONG}")
                    yield Row(f"row {count}", dict(zip(names, cells, strict=True)))


def _cells_of(column: Any) -> list[Any]:
    if column.type == "float32":  # widened as it is, 0.1 would be spelt 0.10000000149011612
        column = column.cast("string").cast("float64")
    try:
        return list(map(_as_written, column.to_pylist()))
    except UnicodeDecodeError:
        raise
    except (ValueError, OverflowError):
        # Python lacks some times, such as nanoseconds. Left as they are, they matter only if read.
        return list(column)


def _as_written(cell: Any) -> Any:
    """A column gives each object within it the keys of all the others, as nulls."""
    if isinstance(cell, dict):
        return {key: _as_written(value) for key, value in cell.items() if value is not None}
    if isinstance(cell, list) and cell and isinstance(cell[0], dict | list):
        return list(map(_as_written, cell))
    return cell


def declared_classes(path: Path, column: str) -> list[str]:
    """The names that the `datasets` library stores for a column of class numbers, if any."""
    with DataFile(path) as file:
        if not is_columnar(file):
            return []
        with _opened(file) as (schema, _):
            metadata = schema.metadata
    try:
        features = json.loads(metadata[b"huggingface"])["info"]["features"]
        return list(features[column]["names"])
    except (TypeError, KeyError, ValueError):
        return []


@contextlib.contextmanager
def _opened(file: DataFile) -> Iterator[tuple[Any, Iterator[Any]]]:
    """The schema and the record batches."""
    import pyarrow
    import pyarrow.ipc
    import pyarrow.parquet

    try:
        if file.start.startswith(ARROW_STREAM):
            stream = pyarrow.ipc.open_stream(file.open_bytes())
            yield stream.schema, iter(stream)
        elif file.start.startswith(ARROW_FILE):
            whole = pyarrow.ipc.open_file(file.open_bytes())
            yield whole.schema, map(whole.get_batch, range(whole.num_record_batches))
        else:
            # Otherwise it would read a whole group of rows at once, which may be the whole file.
            table = pyarrow.parquet.ParquetFile(
                file.open_bytes(), buffer_size=1 << 20, pre_buffer=False
            )
            yield table.schema_arrow, table.iter_batches(ROWS_AT_ONCE, use_threads=False)
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        raise InputError(
            f"{file.path} is truncated or damaged, or not Parquet or Arrow ({error}); "
            "copy or download it again"
        ) from error
