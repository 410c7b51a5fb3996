"""Whether files hold a table, texts or chats, where the user does not say."""

from msgspec.structs import replace

from parity.data.discovery import Found, Kind, format_of
from parity.data.fields import Examples, record_chunks
from parity.data.json_values import looks_like_turns
from parity.data.options import ReadOptions
from parity.data.sources import Source
from parity.errors import InputError

_SAMPLE_BYTES = 1 << 16
_MOST_BAD = 10
"""A file with no suffix is a table only if at most one row in so many is malformed."""
_TEXT_FIELDS = {"text", "prompt", "content"}


def guess_kind(found: Found, options: ReadOptions) -> Kind:
    """By the first records of the first file that has any."""
    source = next((each for each in found.sources if each.head(1)), found.sources[0])
    unnamed = None
    try:
        named = format_of(source, "texts", options)
    except InputError as error:
        named, unnamed = format_of(source, "table", options), error
    if named == "text":
        return "texts"
    fields, records, bad_lines = _first_records(source, named, options)
    has_one_odd_column = len(fields) < 2 and not {name.strip().lower() for name in fields} & _TEXT_FIELDS
    if unnamed and options.field is None and (has_one_odd_column or bad_lines * _MOST_BAD > len(records)):
        raise unnamed  # It may be plain text, whose first line is no header.
    if options.field is not None:
        wanted = options.field.strip().casefold()
        fields = {name: values for name, values in fields.items() if name.strip().casefold() == wanted}
    if any(looks_like_turns(value) for values in (records, *fields.values()) for value in values):
        return "chats"
    names = {name.strip().lower() for name in fields}
    is_corpus = "text" in names and named not in ("csv", "tsv")
    is_one_text = len(names) == 1 and names <= _TEXT_FIELDS
    is_bare = any(isinstance(record, str) for record in records) and not names
    return "texts" if options.field is not None or is_corpus or is_one_text or is_bare else "table"


def _first_records(source: Source, named: str, options: ReadOptions) -> tuple[Examples, list[object], int]:
    fields: Examples = {}

    def keep(examples: Examples) -> list[str]:
        fields.update(examples)
        return list(examples)[:1]

    # A copy, since what is assumed here must not become a note.
    apart = Source(source.name, source.path)
    for chunk, _ in record_chunks(apart, named, replace(options, field=None), _SAMPLE_BYTES, keep, True):
        if chunk.items:
            return fields, chunk.items, len(chunk.faults)
    return fields, [], 0
