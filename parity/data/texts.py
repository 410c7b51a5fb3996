"""Texts, exactly as they were written."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from parity.data.chunks import Chunk, Unusable, convert_each
from parity.data.decoding import LegacyCheck, line_chunks
from parity.data.fields import Examples, record_chunks
from parity.data.options import ReadOptions
from parity.data.sources import Source

_IDENTIFIER = re.compile(r"(.*[_ ])?(id|uuid|idx|index)", re.I)
_NUMBER = re.compile(r"[-+\d.,\s]*")
_KINDS = {type(None): "null", bool: "true or false", int: "a number", float: "a number", list: "a list"}


def text_chunks(source: Source, named: str, options: ReadOptions, size: int) -> Iterator[Chunk[list[str]]]:
    if named == "text":
        yield from line_chunks(
            source, options.encoding, size, LegacyCheck(source, options.encoding, tolerated=1)
        )
        return
    for chunk, field in record_chunks(source, named, options, size, _likely_fields):
        yield convert_each(chunk, partial(_text, field))


def _likely_fields(examples: Examples) -> list[str]:
    if len(examples) == 1:
        return list(examples)
    return [name for name in examples if name.strip().lower() == "text"] or [
        name
        for name, values in examples.items()
        if not _IDENTIFIER.fullmatch(name)
        and any(isinstance(value, str) and not _NUMBER.fullmatch(value) for value in values)
    ]


def _text(field: str | None, record: Any) -> str:
    if isinstance(record, dict):
        if field not in record:
            raise Unusable("the record lacks the field that holds the text")
        record = record[field]
    if isinstance(record, str):
        return record
    if isinstance(record, bytes):
        try:
            return record.decode()
        except UnicodeDecodeError:
            raise Unusable("bytes that are not valid UTF-8") from None
    hint = "; to check conversations, use --chats" if isinstance(record, list) else ""
    raise Unusable(f"{_KINDS.get(type(record), 'an object')} where a text should be{hint}")
