"""Reads data of any size as a repeatable run of bounded chunks.

    with open_texts(["corpus/*.jsonl.zst"], ReadOptions(field="text")) as reader:
        for chunk in reader:
            check(chunk.items)       # item i stands at chunk.place(i)
            count(chunk.bad_lines)

The same files, options and `chunk_bytes` always give the same chunks, so a chunk's position is enough
to resume from. A chunk never spans two files, and holds about `chunk_bytes` of uncompressed data, or
one record if that is longer.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Generic, Self

from parity.data.chunks import CHUNK_BYTES, Chunk, Items
from parity.data.discovery import DataFiles, find_sources, format_of
from parity.data.kinds import check_is_a_table
from parity.data.options import ARROW_FORMATS, CSV_FORMATS, JSON_FORMATS, ReadOptions
from parity.data.sources import Source, listed
from parity.data.texts import TextRow, text_chunks
from parity.errors import InputError

if TYPE_CHECKING:
    from pandas import DataFrame

    from parity.data.tables import Table

Names = Sequence[str] | DataFiles
_Read = Callable[[Source, str, ReadOptions, int], Iterator[Chunk[Items]]]


class Reader(Generic[Items]):
    """A reader can be iterated again, though not twice at once. Closing it deletes its copies of pipes."""

    def __init__(
        self,
        names: Names,
        options: ReadOptions,
        kind: str,
        chunk_bytes: int,
        read: _Read[Items] | None = None,
    ) -> None:
        found = names if isinstance(names, DataFiles) else find_sources(names, options)
        self.name, self._sources, self._notes = found.name, found.sources, found.notes
        self._options, self._kind, self._chunk_bytes, self._read = options, kind, chunk_bytes, read
        with ExitStack() as on_error:
            on_error.callback(self.close)
            self._files = [(source, format_of(source, kind, options)) for source in self._sources]
            on_error.pop_all()

    @property
    def paths(self) -> list[Path]:
        """The paths of the files, in the order of reading. A pipe's path is that of its temporary copy."""
        return [source.path for source in self._sources]

    @property
    def names_other_files(self) -> bool:
        return any(source.names_other_files for source in self._sources)

    def digests(self) -> list[tuple[str, str]]:
        """Returns each file's name, and the SHA-256 of its bytes."""
        return [(source.name, source.digest()) for source in self._sources]

    def is_known_to_exceed(self, limit: int) -> bool:
        """Tells whether the records take more bytes than this, as far as that shows without parsing them."""
        for source, file_format in self._files:
            # Texts and chats may be a small column of a large file.
            if file_format not in ARROW_FORMATS or self._kind not in ("texts", "chats"):
                limit -= source.unpacked_size(limit)
        return limit < 0

    @property
    def notes(self) -> list[str]:
        """The notes tell the user what was assumed or skipped. They are complete after one iteration."""
        notes = self._notes + [note for source in self._sources for note in source.notes.values()]
        if unread := dict.fromkeys(name for source in self._sources for name in source.unread_fields):
            notes.append(f"{self.name}: these fields were not checked: {listed(list(unread))}.")
        return notes

    def __iter__(self) -> Iterator[Chunk[Items]]:
        """Yields the chunks. Raises `InputError` where the rest cannot be read, or if nothing could be."""
        before, total = {}, 0
        for source in self._sources:
            before[source.name], total = (source, total), total + source.size
        count, first_bad, not_empty = 0, None, set()
        for chunk in self._chunks():
            if len(chunk) or chunk.problems:
                first_bad = first_bad or next(iter(chunk.bad_lines), None)
                source, earlier = before[chunk.file]
                not_empty.add(source)
                yield replace(chunk, start=count, progress=(earlier + source.bytes_read) / max(total, 1))
                count += len(chunk)
        for source in set(self._sources) - not_empty:
            source.note("it holds no records.")
        if count == 0 and first_bad is not None:
            raise InputError(f"{first_bad.place}: {first_bad.problem}. No other record is usable either.")
        if count == 0 and self._kind != "table":
            raise InputError(
                f"{self.name} holds no {self._kind}. Check the path, and the export that wrote it."
            )

    def _chunks(self) -> Iterable[Chunk[Items]]:
        assert self._read is not None
        for source, file_format in self._files:
            yield from self._read(source, file_format, self._options, self._chunk_bytes)

    def close(self) -> None:
        for source in self._sources:
            source.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class TableReader(Reader["DataFrame"]):
    """All chunks have the same columns and types. A frame's index is the row in the table, from 0."""

    @property
    def columns(self) -> list[str]:
        """The names of the columns. The first use reads the files, to settle the types."""
        return self._table.columns

    def __iter__(self) -> Iterator[Chunk["DataFrame"]]:
        for chunk in super().__iter__():
            yield chunk.with_items(chunk.items.set_axis(range(chunk.start, chunk.start + len(chunk))))
        if not self.columns:
            raise InputError(f"{self.name} is empty. Check the path, and the export that wrote it.")

    def _chunks(self) -> Iterable[Chunk["DataFrame"]]:
        return self._table

    @cached_property
    def _table(self) -> "Table":
        from parity.data.csv_table import CsvTable
        from parity.data.tables import ArrowTable, JsonTable

        if not (files := [file for file in self._files if file[0].head(1)]):
            raise InputError(f"{self.name} is empty. Check the path, and the export that wrote it.")
        tables: dict[tuple[str, ...], Callable[..., Table]] = {
            CSV_FORMATS: CsvTable,
            JSON_FORMATS: JsonTable,
            ARROW_FORMATS: ArrowTable,
        }
        formats = next(each for each in tables if files[0][1] in each)
        if others := [source for source, file_format in files if file_format not in formats]:
            raise InputError(
                f"{files[0][0].name} and {others[0].name} are in different formats, so they cannot be read "
                "as one table. Pick one kind with a glob, or with --format."
            )
        check_is_a_table(files, self._options)
        if self._options.field is not None:
            files[0][0].note("--field had no effect, since a table's records hold all its columns.")
        return tables[formats](files, self._options, self._chunk_bytes)


def open_table(names: Names, options: ReadOptions, chunk_bytes: int = CHUNK_BYTES) -> TableReader:
    """Opens a table whose chunks serialize as their rows do when pandas reads all the files at once."""
    return TableReader(names, options, "table", chunk_bytes)


def open_texts(
    names: Names, options: ReadOptions, chunk_bytes: int = CHUNK_BYTES, is_pooling: bool = False
) -> Reader[list[TextRow]]:
    """Opens texts, and keeps each prompt apart from its completion."""
    return Reader(names, options, "texts", chunk_bytes, partial(text_chunks, is_pooling=is_pooling))
