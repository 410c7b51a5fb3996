"""Tells whether files hold a table, texts or chats, where the user does not say."""

from parity.data.discovery import DataFiles, Kind, format_of
from parity.data.fields import first_records, values_by_field
from parity.data.json_records import looks_like_turns
from parity.data.options import CSV_FORMATS, ReadOptions
from parity.data.sources import Source
from parity.errors import InputError

_TEXT_FIELDS = {"text", "prompt", "content"}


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
    is_corpus = "text" in fields and file_format not in CSV_FORMATS
    is_one_text = len(fields) == 1 and fields.keys() <= _TEXT_FIELDS
    is_bare = any(isinstance(record, str) for record in chunk.items) and not fields
    return "texts" if options.field is not None or is_corpus or is_one_text or is_bare else "table"
