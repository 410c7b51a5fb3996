"""The records of a file in any format, and the field of them that holds the texts or the chats."""

import difflib
from collections.abc import Callable, Iterator
from typing import Any

from parity.data.chunks import Chunk, convert_each, with_items
from parity.data.delimited import row_chunks
from parity.data.dialect import find_dialect
from parity.data.json_values import json_texts, parse_value
from parity.data.options import ReadOptions
from parity.data.sources import Source
from parity.errors import InputError

Examples = dict[str, list[Any]]
"""Each field of a file's first records, with its values there."""

_EXAMPLE_RECORDS = 1000
_USUAL_NAMES = ("text", "prompt", "content", "messages", "conversations")


def record_chunks(
    source: Source,
    named: str,
    options: ReadOptions,
    size: int,
    guess: Callable[[Examples], list[str]],
    for_chats: bool = False,
) -> Iterator[tuple[Chunk[list[Any]], str | None]]:
    """Each chunk, with the chosen field: None until a record has fields.

    `guess` lists the likely fields, for want of `--field`.
    """

    def choose(examples: Examples) -> str:
        if options.field is not None:
            return _find(options.field, list(examples), source)
        likely = guess(examples)
        if len(likely) != 1:
            raise InputError(
                f"{source.name}: which field to check is not clear. "
                f"Add --field, with one of {_listed(likely or list(examples))}."
            )
        if len(examples) > 1 and likely[0].lower() not in _USUAL_NAMES:
            source.note(f"the field {likely[0][:60]!r} is checked. --field picks another.")
        return likely[0]

    if named in ("parquet", "arrow"):
        from parity.data.arrow_files import arrow_schema, arrow_values

        names = arrow_schema(source, named).names
        first = next(arrow_values(source, named, 1 << 16, names), None) if options.field is None else None
        if first is not None or options.field is not None:
            chosen = choose({name: [] for name in names} | _examples(first.items if first else []))
            beside = ("tools", "system") if for_chats else ()
            columns = [name for name in names if name == chosen or name in beside]
            yield from ((chunk, chosen) for chunk in arrow_values(source, named, size, columns))
        return

    field = None
    if named in ("json", "jsonl"):
        texts = json_texts(source, named, options.encoding, size, for_chats)
        chunks: Iterator[Chunk[list[Any]]] = (convert_each(chunk, parse_value) for chunk in texts)
    else:
        chunks = _rows(source, named, options, size)
    for chunk in chunks:
        if field is None and (examples := _examples(chunk.items)):
            field = choose(examples)
        yield chunk, field


def _rows(source: Source, named: str, options: ReadOptions, size: int) -> Iterator[Chunk[list[Any]]]:
    dialect = find_dialect(source, options, "\t" if named == "tsv" else ",")
    if dialect is None:
        return
    columns = dialect.columns
    if len(columns) == 1 and options.field is None and columns[0].strip().lower() not in _USUAL_NAMES:
        source.note("its first line is taken as a header, and not checked. --format text reads every line.")
    for chunk in row_chunks(source, dialect, options.encoding, size, for_table=False):
        yield with_items(chunk, [dict(zip(columns, cells, strict=True)) for cells in chunk.items.cells])


def _examples(records: list[Any]) -> Examples:
    examples: Examples = {}
    for position, record in enumerate(records):
        if isinstance(record, dict):
            for key, value in record.items():
                if position < _EXAMPLE_RECORDS or key not in examples:
                    examples.setdefault(key, []).append(value)
    return examples


def _find(wanted: str, names: list[str], source: Source) -> str:
    if wanted in names:
        return wanted
    alike = [name for name in names if name.strip().casefold() == wanted.strip().casefold()]
    if len(alike) == 1:
        return alike[0]
    close = alike or difflib.get_close_matches(wanted, names, n=1)
    hint = f" Did you mean {close[0][:60]!r}?" if close else ""
    raise InputError(f"{source.name} has no field {wanted!r}.{hint} Give --field one of {_listed(names)}.")


def _listed(names: list[str]) -> str:
    return ", ".join(repr(name[:60]) for name in names[:30]) + (", ..." if len(names) > 30 else "")
