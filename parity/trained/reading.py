"""Reads a prepared data set: each record's IDs and labels, and the source that stands beside them."""

from collections.abc import Sequence
from typing import Any

from parity.cases.trained_row import RowSource, TrainedRow
from parity.data import BadRecordError, Dataset, Reader, ReadOptions, Source, open_records
from parity.data.chats import conversation_beside
from parity.data.chunks import CHUNK_BYTES
from parity.data.datasets import read_all
from parity.data.readers import Names
from parity.trained.layouts import READ_COLUMNS, trained_row

_CHAT_COLUMNS = ("messages", "conversations")
_CHAT_SETTINGS = ("tools", "functions", "chat_template_kwargs", "system")


def open_trained(
    names: Names, options: ReadOptions, chunk_bytes: int = CHUNK_BYTES
) -> Reader[list[TrainedRow]]:
    def convert(record: dict[str, Any], file: Source) -> TrainedRow:
        source, columns = _source(record, file, options.field)
        row = trained_row(record, source)
        read = READ_COLUMNS.union(columns if row.source else ())
        file.note_unread(name for name, value in record.items() if name not in read and value is not None)
        return row

    return open_records(names, options, convert, chunk_bytes)


def read_trained(names: Sequence[str], options: ReadOptions) -> Dataset[list[TrainedRow]]:
    return read_all(open_trained(names, options))


def _source(
    record: dict[str, Any], file: Source, field: str | None
) -> tuple[RowSource | None, Sequence[str]]:
    """Returns the source that TRL would have used, or the one in `field`, with the columns that hold it."""
    prompt, completion = record.get("prompt"), record.get("completion")
    columns: Sequence[str]
    if field is None and isinstance(prompt, str) and isinstance(completion, str):
        return RowSource(prompt=prompt, text=completion), ("prompt", "completion")
    if field is None and isinstance(prompt, list) and isinstance(completion, list):
        value, columns = prompt + completion, ("prompt", "completion")
    elif name := next(
        (each for each in ([field] if field else [*_CHAT_COLUMNS, "text"]) if record.get(each)), None
    ):
        value, columns = record[name], (name,)
    else:
        return None, ()
    if isinstance(value, str) and columns[0] not in _CHAT_COLUMNS:
        return RowSource(text=value), columns
    try:
        chat = conversation_beside(file, value, record)
    except BadRecordError:
        file.note(f"some rows have no conversation in {file.cite(columns[0])}, and are judged by their IDs.")
        return None, ()
    return RowSource(chat.messages, chat.tools, chat.template_kwargs), (*columns, *_CHAT_SETTINGS)
