"""Data of any size, as a repeatable run of bounded chunks.

    with open_texts(["corpus/*.jsonl.zst"], ReadOptions(field="text")) as stream:
        for chunk in stream:
            check(chunk.items)       # item i stands at chunk.place(i)
            count(chunk.bad_lines)

The same files, options and `chunk_bytes` always give the same chunks, so a chunk's position in the
stream is enough to resume from. A chunk never spans two files, and holds about `chunk_bytes` of
uncompressed data, or one record if that is longer.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Generic, Protocol, Self

from parity.data.chats import Conversation, chat_chunks
from parity.data.chunks import CHUNK_BYTES, BadLine, Chunk, Items, with_items
from parity.data.discovery import Found, Kind, find_sources, format_of
from parity.data.options import ReadOptions
from parity.data.sources import Source
from parity.data.texts import text_chunks
from parity.errors import InputError

if TYPE_CHECKING:
    from pandas import DataFrame

_FAMILIES = {
    "csv": "csv",
    "tsv": "csv",
    "json": "json",
    "jsonl": "json",
    "parquet": "arrow",
    "arrow": "arrow",
}


class Stream(Generic[Items]):
    """Can be iterated again, though not twice at once. Closing it deletes the copy of standard input."""

    def __init__(self, names: Sequence[str] | Found, options: ReadOptions, kind: Kind) -> None:
        found = names if isinstance(names, Found) else find_sources(names, options)
        self.name, self._kind, self._sources, self._notes = found.name, kind, found.sources, found.notes
        with ExitStack() as on_error:
            on_error.callback(self.close)
            self._files = [(source, format_of(source, kind, options)) for source in self._sources]
            on_error.pop_all()

    @property
    def paths(self) -> list[Path]:
        """The files, in the order in which they are read. For a pipe, its temporary copy."""
        return [source.path for source in self._sources]

    def digests(self) -> list[tuple[str, str]]:
        """Each file's name, and the SHA-256 of its bytes."""
        return [(source.name, source.digest()) for source in self._sources]

    @property
    def size(self) -> int:
        """The bytes of all the files, as they are stored."""
        return sum(source.size for source in self._sources)

    @property
    def notes(self) -> list[str]:
        """What was assumed or skipped, for the user to see. Complete after one iteration."""
        return self._notes + [note for source in self._sources for note in source.notes.values()]

    def __iter__(self) -> Iterator[Chunk[Items]]:
        """Raises `InputError` where the rest cannot be read, and at the end if nothing could be."""
        before, done = {}, 0
        for source in self._sources:
            before[source.name] = (source, done)
            done += source.size
        count = 0
        first_bad: BadLine | None = None
        for chunk in self._chunks():
            if chunk.faults and first_bad is None:
                first_bad = chunk.bad_lines[0]
            source, earlier = before[chunk.file]
            progress = (earlier + source.share_read * source.size) / max(done, 1)
            yield replace(chunk, start=count, progress=progress)
            count += len(chunk)
        if count == 0 and first_bad is not None:
            raise InputError(f"{first_bad.place}: {first_bad.problem}. No other record is usable either.")
        if count == 0 and self._kind != "table":
            raise InputError(
                f"{self.name} holds no {self._kind}. Check the path, and the export that wrote it."
            )

    def _chunks(self) -> Iterable[Chunk[Items]]:
        raise NotImplementedError

    def close(self) -> None:
        for source in self._sources:
            source.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _RecordStream(Stream[Items]):
    def __init__(
        self,
        names: Sequence[str] | Found,
        options: ReadOptions,
        kind: Kind,
        read: Callable[[Source, str, ReadOptions, int], Iterator[Chunk[Items]]],
        chunk_bytes: int,
    ) -> None:
        super().__init__(names, options, kind)
        self._options, self._read, self._chunk_bytes = options, read, chunk_bytes

    def _chunks(self) -> Iterator[Chunk[Items]]:
        for source, named in self._files:
            is_empty = True
            for chunk in self._read(source, named, self._options, self._chunk_bytes):
                if len(chunk) or chunk.faults:
                    is_empty = False
                    yield chunk
            if is_empty:
                source.note("it is empty.")


class _Table(Protocol):
    columns: list[str]

    def __iter__(self) -> Iterator[Chunk["DataFrame"]]: ...


class TableStream(Stream["DataFrame"]):
    """All chunks have the same `columns` and types. A frame's index is the row in the table, from 0."""

    def __init__(self, names: Sequence[str] | Found, options: ReadOptions, chunk_bytes: int) -> None:
        super().__init__(names, options, "table")
        self._options, self._chunk_bytes = options, chunk_bytes

    @cached_property
    def _table(self) -> _Table:
        return self._survey(self._options, self._chunk_bytes)

    @property
    def columns(self) -> list[str]:
        """The first use reads the files, to settle the types."""
        return self._table.columns

    def __iter__(self) -> Iterator[Chunk["DataFrame"]]:
        for chunk in super().__iter__():
            yield with_items(chunk, chunk.items.set_axis(range(chunk.start, chunk.start + len(chunk))))
        if not self.columns:
            raise InputError(f"{self.name} is empty. Check the path, and the export that wrote it.")

    def _chunks(self) -> Iterable[Chunk["DataFrame"]]:
        return self._table

    def _survey(self, options: ReadOptions, chunk_bytes: int) -> _Table:
        from parity.data.arrow_table import ArrowTable
        from parity.data.csv_table import CsvTable
        from parity.data.json_table import JsonTable

        files = [(source, named) for source, named in self._files if source.head(1)]
        if not files:
            raise InputError(f"{self.name} is empty. Check the path, and the export that wrote it.")
        for source in self._sources:
            if not source.head(1):
                source.note("it is empty.")
        first, family = files[0][0], _FAMILIES[files[0][1]]
        for source, named in files:
            if _FAMILIES[named] != family:
                raise InputError(
                    f"{first.name} and {source.name} are in formats that are typed differently, so they are "
                    "not one table. Pick one kind with a glob, or with --format."
                )
        if family == "csv":
            return CsvTable(files, options, chunk_bytes)
        return (JsonTable if family == "json" else ArrowTable)(files, options, chunk_bytes)


def open_texts(
    sources: Sequence[str] | Found, options: ReadOptions, chunk_bytes: int = CHUNK_BYTES
) -> Stream[list[str]]:
    return _RecordStream(sources, options, "texts", text_chunks, chunk_bytes)


def open_chats(
    sources: Sequence[str] | Found, options: ReadOptions, chunk_bytes: int = CHUNK_BYTES
) -> Stream[list[Conversation]]:
    return _RecordStream(sources, options, "chats", chat_chunks, chunk_bytes)


def open_table(sources: Sequence[str], options: ReadOptions, chunk_bytes: int = CHUNK_BYTES) -> TableStream:
    """Reads the files once, here, to settle the column types.

    Each chunk's `to_json` then gives the bytes that its rows have when pandas reads everything at once.
    """
    with ExitStack() as on_error:
        stream = on_error.enter_context(TableStream(sources, options, chunk_bytes))
        _ = stream.columns
        on_error.pop_all()
    return stream
