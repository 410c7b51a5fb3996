"""Reads the rows of a Parquet or Arrow file in bounded chunks."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from parity.data.chunks import BadRecordError, Chunk
from parity.data.json_records import parse_value
from parity.data.padding import JsonObject
from parity.data.sources import Source, quoted
from parity.errors import InputError

# Compression hides how long the rows are, so they are read a few at a time and then joined.
_ROWS_AT_A_TIME = 256


def arrow_schema(source: Source, file_format: str) -> pa.Schema:
    with _open(source, file_format) as file:
        schema = pq.ParquetFile(file).schema_arrow if file_format == "parquet" else _ipc_reader(file).schema
    if len(set(schema.names)) < len(schema.names):
        raise InputError(f"{source.name}: a column name is used twice. Give each column its own name.")
    return schema


def arrow_chunks(
    source: Source, file_format: str, size: int, columns: list[str] | None = None
) -> Iterator[Chunk[pa.Table]]:
    def chunk() -> Chunk[pa.Table]:
        table = pa.Table.from_batches(pending)
        return Chunk(table, source.name, "row", range(row + 1 - len(table), row + 1), size=length)

    pending: list[pa.RecordBatch] = []
    row = length = 0
    parts = _parquet_parts if file_format == "parquet" else _ipc_parts
    with _open(source, file_format) as file:
        for part, source.share_read in parts(file, columns):
            row_size = max(part.nbytes // max(len(part), 1), 8 * part.num_columns, 1)
            step = max(size // row_size, 1)
            for start in range(0, len(part), step):
                pending.append(part.slice(start, step))
                row += len(pending[-1])
                length += len(pending[-1]) * row_size
                if length + row_size > size:
                    yield chunk()
                    pending, length = [], 0
        if pending:
            yield chunk()


def arrow_records(
    source: Source, file_format: str, size: int, columns: list[str] | None = None
) -> Iterator[Chunk[list[Any]]]:
    for chunk in arrow_chunks(source, file_format, size, columns):
        try:
            records = chunk.with_items(chunk.items.to_pylist())
        except (ValueError, OverflowError):
            records = _row_by_row(chunk, lambda row: row.to_pylist()[0])
        nested = [each for each in chunk.items.schema if each.type.num_fields and _holds_json(each.type)]
        yield records.convert(partial(_with_json, nested)) if nested else records


def _holds_json(kind: pa.DataType) -> bool:
    is_json = getattr(kind, "extension_name", None) == "arrow.json"
    return is_json or any(_holds_json(kind.field(index).type) for index in range(kind.num_fields))


def _with_json(fields: Iterable[pa.Field], record: dict[str, Any]) -> dict[str, Any]:
    """Parses the parts of a record that `datasets` stores as JSON, as it does for objects of mixed shapes."""

    def parsed(value: Any, kind: pa.DataType) -> Any:
        if value is None or not _holds_json(kind):
            return value
        if isinstance(value, str):
            return JsonObject(found) if isinstance(found := parse_value(value), dict) else found
        if isinstance(value, dict):
            return _with_json(kind, value)
        return [parsed(each, kind.field(0).type) for each in value]

    return record | {each.name: parsed(record[each.name], each.type) for each in fields}


def valid_rows(chunk: Chunk[pa.Table]) -> Chunk[pa.Table]:
    """Makes bad lines of the rows that pandas would fail on."""
    try:
        chunk.items.validate(full=True)
    except pa.ArrowInvalid:
        rows = _row_by_row(chunk, lambda row: row.validate(full=True) or row)
        return rows.with_items(pa.concat_tables([chunk.items[:0], *rows.items]))
    return chunk


def _row_by_row(chunk: Chunk[pa.Table], convert: Callable[[pa.Table], Any]) -> Chunk[list[Any]]:
    def converted(row: int) -> Any:
        try:
            return convert(chunk.items.slice(row, 1))
        except (ValueError, OverflowError):
            raise BadRecordError("a string that is not valid UTF-8, or a value out of range") from None

    return chunk.with_items(list(range(len(chunk)))).convert(converted)


def _parquet_parts(file: pa.NativeFile, columns: list[str] | None) -> Iterator[tuple[pa.RecordBatch, float]]:
    # Without a buffer size, a whole row group is read at once.
    reader = pq.ParquetFile(file, buffer_size=1 << 16, pre_buffer=False)
    for done, part in enumerate(reader.iter_batches(_ROWS_AT_A_TIME, columns=columns, use_threads=False), 1):
        yield part, done / max(reader.metadata.num_rows / _ROWS_AT_A_TIME, done)


def _ipc_parts(file: pa.NativeFile, columns: list[str] | None) -> Iterator[tuple[pa.RecordBatch, float]]:
    reader = _ipc_reader(file)
    count = getattr(reader, "num_record_batches", None)
    for done, part in enumerate(reader if count is None else map(reader.get_batch, range(count)), 1):
        # This format is used as it lies on disk, so a damaged offset must not be followed.
        for column in part.columns:
            try:
                column.validate(full=True)
            except pa.ArrowInvalid as error:
                if "UTF8" not in str(error):
                    raise
        yield part.select(columns) if columns else part, done / count if count else file.tell() / file.size()


def _ipc_reader(file: pa.NativeFile) -> Any:
    is_file_format = file.read(6) == b"ARROW1"
    file.seek(0)
    return pa.ipc.open_file(file) if is_file_format else pa.ipc.open_stream(file)


@contextmanager
def _open(source: Source, file_format: str) -> Iterator[pa.NativeFile]:
    try:
        with source.unpacked_path() as path, pa.OSFile(bytes(path)) as file:
            yield file
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise InputError(
            f"{source.name} is not a readable {file_format.title()} file ({quoted(error, 200)}). "
            "Copy it again, or check --format."
        ) from None
