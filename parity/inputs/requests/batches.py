"""Joins the input and the output of a batch job, as `vllm run-batch` writes it, by their `custom_id`."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from typing import Any

import msgspec

from parity.cases.logged import LoggedRequest
from parity.data import BadRecordError, Chunk, Reader, ReadOptions, Source
from parity.data.fields import record_chunks
from parity.data.log_shapes import Record, batch_half, unpacked
from parity.data.options import ARROW_FORMATS
from parity.data.padding import log_without_padding
from parity.data.readers import Names
from parity.errors import InputError
from parity.inputs.requests.reading import REJECTED, logged_request, was_rejected

_TABLES = """
CREATE TABLE request (id, body, PRIMARY KEY (id, body));
CREATE TABLE response (id PRIMARY KEY);
"""
_JUDGED_LATER = "a line of a batch's input, which is compared with the line of its output"
_NO_REQUEST = "a line of a batch's output has no request with its `custom_id`. Give the batch's input too"
_ID_REUSED = "several requests share a `custom_id`. Check each batch's input and output on their own"


class RequestReader(Reader[list[LoggedRequest]]):
    """At the first line of a batch, all the files are read once more, to find the other halves."""

    def __init__(self, names: Names, options: ReadOptions, chunk_bytes: int) -> None:
        super().__init__(names, options, "records", chunk_bytes)

    def _chunks(self) -> Iterator[Chunk[list[LoggedRequest]]]:
        try:
            # SQLite keeps a database with no name in a temporary file, which ends with the process.
            with closing(sqlite3.connect("", check_same_thread=False)) as index:
                is_indexed = False
                for source, chunk in self._records(self._files):
                    if not is_indexed and any(map(batch_half, chunk.items)):
                        is_indexed = True
                        self._fill(index)
                    yield chunk.convert(partial(_row, index, source))
        except sqlite3.OperationalError as error:
            raise InputError(
                f"{self.name} cannot be joined on disk: {error}. Set TMPDIR to a folder with room."
            ) from None

    def _records(self, files: list[tuple[Source, str]]) -> Iterator[tuple[Source, Chunk[list[Any]]]]:
        for source, file_format in files:
            for chunk in record_chunks(source, file_format, self._options, self._chunk_bytes):
                yield source, chunk.convert(log_without_padding) if file_format in ARROW_FORMATS else chunk

    def _fill(self, index: sqlite3.Connection) -> None:
        index.executescript(_TABLES)
        copies = [(Source(source.name, source.path), file_format) for source, file_format in self._files]
        for _, chunk in self._records(copies):
            for record in chunk.convert(_encoded).items:
                if record:
                    holes = ", ".join("?" * len(record[1:]))
                    index.execute(f"INSERT OR IGNORE INTO {record[0]} VALUES ({holes})", record[1:])


def _id_of(record: Record) -> str:
    return ascii(str(record["custom_id"]))


def _encoded(record: Any) -> tuple[Any, ...]:
    """Returns the table that a record belongs in, if any, and its values there."""
    if (half := batch_half(record)) != "request":
        return (half, _id_of(record)) if half else ()
    try:
        return half, _id_of(record), msgspec.json.encode(unpacked(record)["body"])
    except (ValueError, TypeError, RecursionError):
        return ()  # The line is reported when its own turn comes.


def _row(index: sqlite3.Connection, file: Source, record: Any) -> LoggedRequest:
    if not isinstance(record, dict):
        raise BadRecordError("not a JSON object, as a record must be")
    half = batch_half(record)
    if (
        half == "request"
        and index.execute("SELECT 1 FROM response WHERE id = ?", [_id_of(record)]).fetchone()
    ):
        return LoggedRequest([], gap=_JUDGED_LATER, apart=True)
    if half == "response":
        found = index.execute("SELECT body FROM request WHERE id = ? LIMIT 2", [_id_of(record)]).fetchall()
        if len(found) == 1:
            return logged_request(record | {"request": msgspec.json.decode(found[0][0])}, file)
        if was_rejected(unpacked(record)):
            return REJECTED
        return LoggedRequest([], gap=_ID_REUSED if found else _NO_REQUEST)
    return logged_request(record, file)
