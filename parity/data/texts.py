"""Reads texts, exactly as they were written."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from parity.data.chunks import BadRecordError, Chunk
from parity.data.decoding import line_chunks, refuse_many_undecodable
from parity.data.fields import FieldValues, completion_key, field_chunks, prompt_with_completion
from parity.data.options import PAIRS, ReadOptions
from parity.data.sources import Source

_IDENTIFIER = re.compile(r"(.*[_ ])?(id|uuid|idx|index)", re.I)
_NUMBER = re.compile(r"[-+\d.,\s]*")
_KINDS = {type(None): "null", bool: "true or false", int: "a number", float: "a number", list: "a list"}


TextRow = str | tuple[str, str]
"""A text, or a prompt and its completion, or a query and its document."""


def whole_text(example: TextRow) -> str:
    return example if isinstance(example, str) else "".join(example)


def text_chunks(
    source: Source, file_format: str, options: ReadOptions, size: int, is_pooling: bool = False
) -> Iterator[Chunk[list[Any]]]:
    """Each item is one `TextRow`. A model that generates takes no query with a document."""
    if file_format == "text":
        if options.field is not None:
            source.note("--field had no effect, since each line is read as plain text. See --format.")
        yield from refuse_many_undecodable(source, options, line_chunks(source, options.encoding, size))
        return
    for chunk, field in field_chunks(source, file_format, options, size, partial(_likely_fields, is_pooling)):
        has_prompts = completion_key(field, options, PAIRS.values())
        yield chunk.convert(
            partial(_example, source, field, options) if has_prompts else partial(_text, field)
        )


def _example(source: Source, field: str | None, options: ReadOptions, record: Any) -> TextRow:
    prompt = _text(field, record)
    key = completion_key(field, options, record) if isinstance(record, dict) else None
    if key is not None and isinstance(record[key], str):
        return prompt, record[key]
    source.note_unread([key] if key else [])
    return prompt


def _likely_fields(is_pooling: bool, fields: FieldValues) -> list[str]:
    if len(fields) == 1:
        return list(fields)
    usual = [name for name in fields if name.strip().lower() == "text"]
    return (
        usual
        or prompt_with_completion(fields, lambda value: isinstance(value, str))
        or prompt_with_completion(fields, lambda value: is_pooling and isinstance(value, str), "query")
        or [
            name
            for name, values in fields.items()
            if not _IDENTIFIER.fullmatch(name)
            and any(isinstance(value, str) and not _NUMBER.fullmatch(value) for value in values)
        ]
    )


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
