"""Reads plain records from a file in any format, and picks the field that holds the texts or the chats."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, filterfalse
from typing import Any

from parity.data.chunks import Chunk
from parity.data.csv_rows import CsvFile
from parity.data.dialect import find_dialect
from parity.data.json_records import json_texts, parse_value
from parity.data.options import ARROW_FORMATS, JSON_FORMATS, USUAL_FIELDS, ReadOptions
from parity.data.sources import Source, listed, quoted
from parity.errors import InputError
from parity.names import match_name

FieldValues = dict[str, list[Any]]
"""Maps each field of some records to the values that it has in them."""


def record_chunks(
    source: Source, file_format: str, options: ReadOptions, size: int, for_chats: bool = False
) -> Iterator[Chunk[list[Any]]]:
    """Yields a file's records as Python values. A row is a dict, and a CSV cell is always a string."""
    if file_format in JSON_FORMATS:
        for texts in json_texts(source, file_format, options.encoding, size, for_chats):
            yield texts.convert(parse_value)
    elif file_format in ARROW_FORMATS:
        from parity.data.arrow_files import arrow_records

        yield from arrow_records(source, file_format, size)
    elif dialect := find_dialect(source, file_format, options):
        columns = dialect.columns
        if len(columns) == 1 and source.doubtful_header:
            source.note("its first line is taken as a header. --format text reads every line.")
        for rows in CsvFile(source, dialect, options, for_table=False).chunks(size):
            yield rows.with_items([dict(zip(columns, cells, strict=False)) for cells in rows.items])


def first_records(source: Source, file_format: str, options: ReadOptions) -> Chunk[list[Any]]:
    """Reads from a copy of the source, since what is assumed in a first look must not become a note."""
    chunks = record_chunks(Source(source.name, source.path), file_format, options, 1 << 16, for_chats=True)
    return next(filter(len, chunks), Chunk([], source.name, "row", []))


def values_by_field(records: list[Any]) -> FieldValues:
    fields: FieldValues = {}
    for key, value in chain.from_iterable(each.items() for each in records if isinstance(each, dict)):
        fields.setdefault(key, []).append(value)
    return fields


def completion_key(field: str | None, options: ReadOptions, keys: Iterable[str]) -> str | None:
    """Returns the key of the completion that goes with a prompt. With --field, only that field is read."""
    if options.field is not None or (field or "").strip().lower() != "prompt":
        return None
    return next((key for key in keys if key.strip().lower() == "completion"), None)


def prompt_with_completion(fields: FieldValues, is_usable: Callable[[Any], bool]) -> list[str]:
    """Returns the name of the prompt's field, if both it and a completion's hold usable values."""
    usable = {name.strip().lower(): name for name, values in fields.items() if any(map(is_usable, values))}
    return [usable["prompt"]] if usable.keys() >= {"prompt", "completion"} else []


def field_chunks(
    source: Source,
    file_format: str,
    options: ReadOptions,
    size: int,
    guess: Callable[[FieldValues], list[str]],
    settings: Sequence[str] = (),
    goes_with: Callable[[str | None, str], bool] = lambda field, name: False,
) -> Iterator[tuple[Chunk[list[Any]], str | None]]:
    """Yields each chunk of records with the field to read, which is None until a record has fields.

    Without --field, `guess` lists the likely ones. `settings` names the fields that a chat has beside its
    messages, and `goes_with` tells those that are read with the chosen one. Every other is noted as unread.
    """

    def is_read(name: str) -> bool:
        return (
            name == field
            or name.strip().lower() in settings
            or bool(completion_key(field, options, [name]))
            or goes_with(field, name)
        )

    field = None
    chunks = record_chunks(source, file_format, options, size, for_chats=bool(settings))
    if file_format in ARROW_FORMATS:
        from parity.data.arrow_files import arrow_records, arrow_schema

        # The field is chosen first, so that the other columns, which may hold images, need not be read.
        names = arrow_schema(source, file_format).names
        sample = (
            [dict.fromkeys(names)] if options.field else first_records(source, file_format, options).items
        )
        if fields := values_by_field(sample):
            field = _choose_field(source, fields, options.field, guess)
            source.note_unread(filterfalse(is_read, names))
            source.note_unread_ids(names)
            chunks = arrow_records(source, file_format, size, list(filter(is_read, names)))
    for chunk in chunks:
        if field is None and (fields := values_by_field(chunk.items)):
            field = _choose_field(source, fields, options.field, guess)
        keys = dict.fromkeys(chain.from_iterable(each for each in chunk.items if isinstance(each, dict)))
        source.note_unread(filterfalse(is_read, keys))
        source.note_unread_ids(keys)
        yield chunk, field


def _choose_field(
    source: Source, fields: FieldValues, wanted: str | None, guess: Callable[[FieldValues], list[str]]
) -> str:
    def choices(names: Iterable[str]) -> str:
        if source.doubtful_header:
            return "the name of a column, from the header that a CSV file needs"
        return f"one of {listed(list(map(quoted, names)))}"

    if wanted is not None:
        found, close = match_name(wanted, list(fields))
        if found is not None:
            return found
        hint = "" if close is None else f" Did you mean {source.cite(close)}?"
        raise InputError(f"{source.name} has no field {wanted!r}.{hint} Give --field {choices(fields)}.")
    likely = guess(fields)
    if len(likely) != 1:
        raise InputError(
            f"{source.name}: which field to read is not clear. Add --field, with {choices(likely or fields)}."
        )
    if len(fields) > 1 and likely[0].lower() not in USUAL_FIELDS:
        source.note(f"the field {source.cite(likely[0])} is read. --field picks another.")
    return likely[0]
