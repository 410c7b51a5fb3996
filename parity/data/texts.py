"""Reads texts, exactly as they were written."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from parity.data.chunks import BadRecordError, Chunk
from parity.data.decoding import line_chunks, refuse_many_undecodable
from parity.data.fields import FieldValues, field_chunks
from parity.data.options import ReadOptions
from parity.data.sources import Source

_IDENTIFIER = re.compile(r"(.*[_ ])?(id|uuid|idx|index)", re.I)
_NUMBER = re.compile(r"[-+\d.,\s]*")
_KINDS = {type(None): "null", bool: "true or false", int: "a number", float: "a number", list: "a list"}


def text_chunks(
    source: Source, file_format: str, options: ReadOptions, size: int
) -> Iterator[Chunk[list[str]]]:
    if file_format == "text":
        yield from refuse_many_undecodable(source, options, line_chunks(source, options.encoding, size))
        return
    for chunk, field in field_chunks(source, file_format, options, size, _likely_fields):
        yield chunk.convert(partial(_text, field))


def _likely_fields(fields: FieldValues) -> list[str]:
    if len(fields) == 1:
        return list(fields)
    return [name for name in fields if name.strip().lower() == "text"] or [
        name
        for name, values in fields.items()
        if not _IDENTIFIER.fullmatch(name)
        and any(isinstance(value, str) and not _NUMBER.fullmatch(value) for value in values)
    ]


def _text(field: str | None, record: Any) -> str:
    if isinstance(record, dict):
        if field not in record:
            raise BadRecordError("the record lacks the field that holds the text")
        record = record[field]
    if isinstance(record, str):
        return record
    if isinstance(record, bytes):
        try:
            return record.decode()
        except UnicodeDecodeError:
            raise BadRecordError("bytes that are not valid UTF-8") from None
    hint = "; to check conversations, use --chats" if isinstance(record, list) else ""
    raise BadRecordError(f"{_KINDS.get(type(record), 'an object')} where a text should be{hint}")
