"""The records of a file in any format, and the field of them that holds the texts or the chats."""

from collections.abc import Callable, Iterator
from typing import Any

from parity.data.chunks import Chunk, convert_each, with_items
from parity.data.dialect import find_dialect
from parity.data.json_values import json_texts, parse_value
from parity.data.options import ReadOptions
from parity.data.sources import Source
from parity.errors import InputError
from parity.names import match_name

Examples = dict[str, list[Any]]
"""Each field of a file's first records, with its values there."""

_Choose = Callable[[Examples], str]
_Records = Iterator[tuple[Chunk[list[Any]], str | None]]

_EXAMPLE_RECORDS = 1000
_USUAL_NAMES = ("text", "prompt", "content", "messages", "conversations")


def record_chunks(
    source: Source,
    named: str,
    options: ReadOptions,
    size: int,
    guess: Callable[[Examples], list[str]],
    for_chats: bool = False,
) -> _Records:
    """Each chunk, with the chosen field: None until a record has fields. A record may be that field alone.

    `guess` lists the likely fields, for want of `--field`.
    """

    def choose(examples: Examples) -> str:
        if options.field is not None:
            return _find(options.field, list(examples), source)
        likely = guess(examples)
        if len(likely) != 1:
            raise InputError(
                f"{source.name}: which field to read is not clear. "
                f"Add --field, with one of {_listed(likely or list(examples))}."
            )
        if len(examples) > 1 and likely[0].lower() not in _USUAL_NAMES:
            source.note(f"the field {likely[0][:60]!r} is read. --field picks another.")
        return likely[0]

    readers = {
        "json": _json_records,
        "jsonl": _json_records,
        "csv": _delimited_records,
        "tsv": _delimited_records,
    }
    return readers.get(named, _arrow_records)(source, named, options, size, choose, for_chats)


def _json_records(
    source: Source, named: str, options: ReadOptions, size: int, choose: _Choose, for_chats: bool
) -> _Records:
    field = None
    for texts in json_texts(source, named, options.encoding, size, for_chats):
        chunk = convert_each(texts, parse_value)
        if field is None and (examples := _examples(chunk.items)):
            field = choose(examples)
        yield chunk, field


def _arrow_records(
    source: Source, named: str, options: ReadOptions, size: int, choose: _Choose, for_chats: bool
) -> _Records:
    from parity.data.arrow_files import arrow_schema, arrow_values

    names = arrow_schema(source, named).names
    examples: Examples = {name: [] for name in names}
    if options.field is None:
        if (first := next(arrow_values(source, named, 1 << 16, names), None)) is None:
            return
        examples |= _examples(first.items)
    field = choose(examples)
    columns = [name for name in names if name == field or (for_chats and name in ("tools", "system"))]
    for chunk in arrow_values(source, named, size, columns):
        yield chunk, field


def _delimited_records(
    source: Source, named: str, options: ReadOptions, size: int, choose: _Choose, for_chats: bool
) -> _Records:
    from parity.data.delimited import one_column, row_chunks, split_cells

    dialect = find_dialect(source, options, "\t" if named == "tsv" else ",")
    if dialect is None:
        return
    columns, field = dialect.columns, None
    if len(columns) == 1 and options.field is None and columns[0].strip().lower() not in _USUAL_NAMES:
        source.note("its first line is taken as a header. --format text reads every line.")
    for chunk in row_chunks(source, dialect, options.encoding, size, for_table=False):
        if field is not None and not for_chats:
            yield with_items(chunk, one_column(chunk.items, dialect, columns.index(field))), field
            continue
        records = [dict(zip(columns, cells, strict=True)) for cells in split_cells(chunk.items, dialect)]
        if field is None and records:
            field = choose(_examples(records))
        yield with_items(chunk, records), field


def _examples(records: list[Any]) -> Examples:
    examples: Examples = {}
    for position, record in enumerate(records):
        if isinstance(record, dict):
            for key, value in record.items():
                if position < _EXAMPLE_RECORDS or key not in examples:
                    examples.setdefault(key, []).append(value)
    return examples


def _find(wanted: str, names: list[str], source: Source) -> str:
    found, close = match_name(wanted, names)
    if found is not None:
        return found
    hint = "" if close is None else f" Did you mean {close[:60]!r}?"
    raise InputError(f"{source.name} has no field {wanted!r}.{hint} Give --field one of {_listed(names)}.")


def _listed(names: list[str]) -> str:
    return ", ".join(repr(name[:60]) for name in names[:30]) + (", ..." if len(names) > 30 else "")
