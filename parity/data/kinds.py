"""Tells whether files hold a table, texts, chats or trained rows, where the user does not say."""

import re
from typing import Any

from parity.data.discovery import DataFiles, Kind, format_of
from parity.data.fields import first_records, values_by_field
from parity.data.json_records import looks_like_turns
from parity.data.options import CSV_FORMATS, ID_COLUMNS, ReadOptions
from parity.data.sources import Source
from parity.errors import InputError

_TEXT_FIELDS = {"text", "prompt", "content"}
_COMPLETION_FIELDS = {"prompt", "completion"}


def guess_kind(files: DataFiles, options: ReadOptions) -> Kind:
    """Judges by the first records of the first file that is not empty."""
    source = next((each for each in files.sources if each.head(1)), files.sources[0])
    unclear_format = None
    try:
        file_format = format_of(source, "texts", options)
    except InputError as error:
        file_format, unclear_format = format_of(source, "table", options), error
    if file_format == "text":
        return "texts"
    # A copy is read, since what is assumed here must not become a note.
    chunk = first_records(Source(source.name, source.path), file_format, options)
    fields = {name.strip().casefold(): values for name, values in values_by_field(chunk.items).items()}
    _refuse_logs(source, chunk.items)
    if any(
        _is_ids(record.get(name)) for record in chunk.items if isinstance(record, dict) for name in ID_COLUMNS
    ):
        return "trained"
    has_one_odd_column = len(fields) < 2 and not fields.keys() & _TEXT_FIELDS
    if (
        unclear_format
        and options.field is None
        and (has_one_odd_column or len(chunk.problems) * 10 > len(chunk))
    ):
        raise unclear_format  # The file may be plain text, whose first line is no header.
    if options.field is not None:
        fields = {options.field: fields.get(options.field.strip().casefold(), [])}
    if any(looks_like_turns(value) for values in (chunk.items, *fields.values()) for value in values):
        return "chats"
    is_corpus = ("text" in fields and file_format not in CSV_FORMATS) or fields.keys() >= _COMPLETION_FIELDS
    is_one_text = len(fields) == 1 and fields.keys() <= _TEXT_FIELDS
    is_bare = any(isinstance(record, str) for record in chunk.items) and not fields
    return "texts" if options.field is not None or is_corpus or is_one_text or is_bare else "table"


def check_is_a_table(source: Source, file_format: str, options: ReadOptions) -> None:
    """Refuses a log of requests, and notes a column of IDs. As a table's cells, IDs are only digits."""
    if file_format not in CSV_FORMATS:
        records = first_records(Source(source.name, source.path), file_format, options).items
        _refuse_logs(source, records)
        if values_by_field(records).keys() >= _COMPLETION_FIELDS:
            source.note(
                "`prompt` and `completion` were checked as cells. --texts or --chats checks them as trained."
            )
        source.note_unread_ids(
            name for name, values in values_by_field(records).items() if _is_ids(values[0])
        )


def _is_ids(value: Any) -> bool:
    if isinstance(value, str):  # In a cell, a list can only stand as JSON.
        return re.match(r"\[+\s*-?\d+\s*[,\]]", value) is not None
    first = value[0] if isinstance(value, list) and value else None
    return type(first) is int or (isinstance(first, list) and bool(first) and type(first[0]) is int)


def _is_logged(record: Any) -> bool:
    if not isinstance(record, dict):
        return False
    request, turns = record.get("request"), record.get("turns")
    is_exchange = (
        isinstance(request, dict) and "response" in record and request.keys() & {"messages", "prompt"}
    )
    parts = [record, *(turns[:1] if isinstance(turns, list) else ())]
    return bool(is_exchange) or any(
        isinstance(part, dict) and _is_ids(part.get("prompt_token_ids")) for part in parts
    )


def _refuse_logs(source: Source, records: list[Any]) -> None:
    if any(map(_is_logged, records)):
        raise InputError(
            f"{source.name} holds logged requests or rollouts, whose IDs cannot be checked in bulk. "
            "Check one request with `parity repro FILE --model MODEL`, or only the messages with --chats."
        )
