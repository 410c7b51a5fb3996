"""Reads texts, exactly as they were written."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from parity.data.chunks import BadRecordError, Chunk
from parity.data.decoding import line_chunks, refuse_many_undecodable
from parity.data.fields import (
    FieldValues,
    completion_key,
    field_chunks,
    prompt_with_completion,
    values_by_field,
)
from parity.data.options import ReadOptions
from parity.data.sources import Source

_IDENTIFIER = re.compile(r"(.*[_ ])?(id|uuid|idx|index)", re.I)
_NUMBER = re.compile(r"[-+\d.,\s]*")
_KINDS = {type(None): "null", bool: "true or false", int: "a number", float: "a number", list: "a list"}

_OF_A_QUERY = r"(text|doc|document|passage|context|pos|positive|neg|negative)(s|_?\d+|_text)?"
_DOCUMENTS = {
    **dict.fromkeys(("query", "question", "anchor"), _OF_A_QUERY),
    "sentence1": "sentence2",
    "text_1": "text_2",
    "text": "text_pair",
}
"""The usual names of a pair's first text, each with a pattern for those of the second."""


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

    def goes_with(field: str | None, name: str) -> bool:
        return is_pooling and options.field is None and _holds_documents(field, name)

    guess = partial(_likely_fields, is_pooling)
    for chunk, field in field_chunks(source, file_format, options, size, guess, goes_with=goes_with):
        if is_pooling and (
            names := [each for each in values_by_field(chunk.items) if goes_with(field, each)]
        ):
            yield chunk.convert(partial(_pairs, source, field, names)).flattened()
        elif completion_key(field, options, ["completion"]):
            yield chunk.convert(partial(_example, source, field, options))
        else:
            yield chunk.convert(partial(_text, field))


def _holds_documents(query: str | None, name: str) -> bool:
    pattern = _DOCUMENTS.get((query or "").strip().lower())
    return bool(pattern and re.fullmatch(pattern, name.strip().lower()))


def _texts_in(value: Any) -> list[str]:
    listed = value if isinstance(value, list) else [value]
    return listed if all(isinstance(each, str) for each in listed) else []


def query_with_documents(fields: FieldValues) -> list[str]:
    """Returns the name of a pair's first field, if both it and one for the second hold texts."""
    usable = [name for name, values in fields.items() if any(map(_texts_in, values))]
    queries = [name for name in usable if any(_holds_documents(name, each) for each in usable)]
    return [name for name in queries if any(isinstance(each, str) for each in fields[name])]


def _pairs(source: Source, field: str | None, names: list[str], record: Any) -> list[TextRow]:
    """Pairs the query with each of its documents. A record may have only the one or the others."""
    given = {name: record[name] for name in names if isinstance(record, dict) and name in record}
    source.note_unread(name for name, value in given.items() if value and not _texts_in(value))
    filled = [*filter(None, given.values())] or given.values()  # CSV leaves a spare column blank.
    documents = [text for value in filled for text in _texts_in(value)]
    if documents and record.get(field) is None:
        return [*documents]
    query = _text(field, record)
    return [(query, each) for each in documents] or [query]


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
        (query_with_documents(fields) if is_pooling else [])
        or usual
        or prompt_with_completion(fields, lambda value: isinstance(value, str))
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
