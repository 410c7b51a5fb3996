"""The rows of a Parquet or Arrow file, in bounded batches."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from parity.data.chunks import Chunk, Unusable, convert_each, with_items
from parity.data.sources import Source
from parity.errors import InputError

# Compression hides how long the rows are, so batches are read small and then joined.
_BATCH_ROWS = 256


def arrow_schema(source: Source, named: str) -> pa.Schema:
    with _reading(source, named), source.seekable() as path, pa.OSFile(bytes(path)) as file:
        schema = pq.ParquetFile(file).schema_arrow if named == "parquet" else _ipc_reader(file).schema
    if len(set(schema.names)) < len(schema.names):
        raise InputError(f"{source.name}: a column name is used twice. Give each column its own name.")
    return schema


def arrow_chunks(
    source: Source, named: str, size: int, columns: list[str] | None = None
) -> Iterator[Chunk[pa.Table]]:
    def chunk() -> Chunk[pa.Table]:
        table = pa.Table.from_batches(pending)
        return Chunk(table, source.name, "row", range(row + 1 - len(table), row + 1), size=length)

    pending: list[pa.RecordBatch] = []
    row = length = 0
    with _reading(source, named), source.seekable() as path:
        for batch in (_parquet_batches if named == "parquet" else _ipc_batches)(source, path, columns):
            row_size = max(batch.nbytes // max(len(batch), 1), 8 * batch.num_columns, 1)
            step = max(size // row_size, 1)
            for start in range(0, len(batch), step):
                pending.append(batch.slice(start, step))
                row += len(pending[-1])
                length += len(pending[-1]) * row_size
                if length + row_size > size:
                    yield chunk()
                    pending, length = [], 0
        if pending:
            yield chunk()


def arrow_values(source: Source, named: str, size: int, columns: list[str]) -> Iterator[Chunk[list[Any]]]:
    for chunk in arrow_chunks(source, named, size, columns):
        try:
            yield with_items(chunk, chunk.items.to_pylist())
        except (ValueError, OverflowError):
            yield convert_each(with_items(chunk, single_rows(chunk.items)), _row_value)


def single_rows(table: pa.Table) -> list[pa.Table]:
    return [table.slice(row, 1) for row in range(len(table))]


def _row_value(row: pa.Table) -> Any:
    try:
        return row.to_pylist()[0]
    except (ValueError, OverflowError):
        raise Unusable("a string that is not valid UTF-8, or a value out of range") from None


def _parquet_batches(source: Source, path: Path, columns: list[str] | None) -> Iterator[pa.RecordBatch]:
    with pa.OSFile(bytes(path)) as file:
        # Without a buffer size, a whole row group is read at once.
        reader = pq.ParquetFile(file, buffer_size=1 << 16, pre_buffer=False)
        done = 0
        for batch in reader.iter_batches(_BATCH_ROWS, columns=columns, use_threads=False):
            done += len(batch)
            source.share_read = done / max(reader.metadata.num_rows, done, 1)
            yield batch


def _ipc_batches(source: Source, path: Path, columns: list[str] | None) -> Iterator[pa.RecordBatch]:
    with pa.OSFile(bytes(path)) as file:
        reader = _ipc_reader(file)
        count = getattr(reader, "num_record_batches", None)
        for done, batch in enumerate(reader if count is None else map(reader.get_batch, range(count)), 1):
            source.share_read = file.tell() / file.size() if count is None else done / count
            # This format is used as it lies on disk, so a damaged offset must not be followed.
            for column in batch.columns:
                _check_offsets(column)
            yield batch if columns is None else batch.select(columns)


def _check_offsets(column: pa.Array) -> None:
    try:
        column.validate(full=True)
    except pa.ArrowInvalid as error:
        if "UTF8" not in str(error):
            raise


def _ipc_reader(file: pa.NativeFile) -> Any:
    is_file_format = file.read(6) == b"ARROW1"
    file.seek(0)
    return pa.ipc.open_file(file) if is_file_format else pa.ipc.open_stream(file)


@contextmanager
def _reading(source: Source, named: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError) as error:
        reason = ascii(str(error).partition("\n")[0][:200])[1:-1]
        raise InputError(
            f"{source.name} is not a readable {named.title()} file ({reason}). "
            "Copy it again, or check --format."
        ) from None
