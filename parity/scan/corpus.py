"""The user's files as a repeatable run of batches. A second reading comes from the cache."""

import hashlib
from collections.abc import Callable, Generator, Iterator
from importlib.metadata import version
from itertools import islice
from typing import Any, Self

import msgspec
from msgspec.structs import replace

from parity.cases import Encode
from parity.cases.suites.own_data import as_chat, prompt_of
from parity.data import (
    BadLines,
    Chunk,
    Reader,
    ReadOptions,
    TableReader,
    open_chats,
    open_examples,
    open_table,
)
from parity.data.chunks import CHUNK_BYTES
from parity.data.discovery import DataFiles, Kind
from parity.data.texts import whole_text
from parity.errors import InputError
from parity.logs.requests import open_requests
from parity.logs.rollouts import open_rollouts
from parity.records import Layout, TableOptions
from parity.records.jsonl import record_lines
from parity.records.layout import Group
from parity.redaction import is_redacting
from parity.scan.batch import RowBatch
from parity.scan.store import Store, compressed, decompressed, key_of
from parity.trained.reading import open_trained

RECORD_FORMAT_VERSION = 1
_OPENERS: dict[Kind, Callable[[DataFiles, ReadOptions, int], Reader[Any]]] = {
    "table": open_table,
    "texts": open_examples,
    "chats": open_chats,
    "trained": open_trained,
    "requests": open_requests,
    "rollouts": open_rollouts,
}

Progress = Callable[[str, float], None]
"""Is told a step's name, and the share of it that is done."""


class Contents(msgspec.Struct):
    """What reading found. `columns` is known with the first batch, and the rest after the last."""

    columns: list[str] = []
    notes: list[str] = []
    bad_lines: BadLines = msgspec.field(default_factory=BadLines)
    batches: list[str] = []
    """Their keys in the cache."""


def serialization_versions() -> dict[str, object]:
    return {"records": RECORD_FORMAT_VERSION, "pandas": version("pandas"), "pyarrow": version("pyarrow")}


class Corpus:
    def __init__(
        self,
        kind: Kind,
        found: DataFiles,
        reading: ReadOptions,
        options: TableOptions | None,
        store: Store,
        progress: Progress = lambda step, share: None,
        batch_bytes: int = CHUNK_BYTES,
    ) -> None:
        self.kind, self.options, self.contents = kind, options, Contents()
        self._store, self._progress, self._batch_bytes = store, progress, batch_bytes
        if options is not None:
            options.validate()
        self._stream = _OPENERS[kind](found, reading, batch_bytes)
        self.name = self._stream.name
        self._as_found = self._file_states()
        # The route and the packing limit change no record.
        layout = options and replace(options, route="ids", max_sequences=None)
        settings = [kind, reading, layout, batch_bytes, serialization_versions()]
        # The notes are kept with the records, and may quote them.
        self.key = key_of(self._stream.digests(), found.notes, settings, is_redacting())
        """Stands for every batch."""

    def layout(self, records: list[str], opening: str | None = None) -> Layout:
        """Lays out some of a table's records as one group. The columns are known with the first batch."""
        assert self.options is not None
        rows, columns = list(range(len(records))), self.contents.columns
        return Layout(self.name, self.options, columns, records, rows, [Group(None, rows, opening)], str)

    def batches(self) -> Generator[RowBatch]:
        done = 0
        if kept := self._store.get("records", self.key, Contents):
            self.contents = kept
            for key in kept.batches:
                if (packed := self._store.get("records", key, tuple[int, bytes])) is None:
                    break
                yield msgspec.msgpack.decode(decompressed(packed), type=RowBatch)
                done += 1
            else:
                return
        yield from islice(self._read_and_keep(), done, None)

    def _read_and_keep(self) -> Iterator[RowBatch]:
        self.contents = contents = Contents(self.contents.columns)
        for batch in self._read():
            if self._store.is_writing:
                encoded = msgspec.msgpack.encode(batch)
                contents.batches.append(hashlib.sha256(encoded).hexdigest())
                self._store.put("records", contents.batches[-1], compressed(encoded))
            yield batch
        if self._file_states() != self._as_found:
            raise InputError(f"{self.name} changed while it was read. Scan it when it is complete.")
        contents.notes = self._stream.notes
        self._store.put("records", self.key, contents)

    def _file_states(self) -> list[tuple[int, int] | None]:
        found = (path.stat() if path.exists() else None for path in self._stream.paths)
        return [each and (each.st_size, each.st_mtime_ns) for each in found]

    def _read(self) -> Iterator[RowBatch]:
        if isinstance(self._stream, TableReader):
            assert self.options is not None
            self._progress("settling the column types", 0)
            columns = self._stream.columns
            if self.options.mode != "tabular":
                yield from self._in_groups(columns, self.options)
                return
            self.contents.columns = list(map(str, columns))
        for chunk in self._chunks():
            prompts = self._prompts(chunk.items)
            yield RowBatch(
                kind=self.kind,
                content=msgspec.json.encode([*self._serialized(chunk.items), *prompts.values()]),
                openings=list(prompts),
                files=[f"{chunk.file}, {chunk.unit}"],
                numbers=list(chunk.numbers),
                progress=chunk.progress,
            )

    def _prompts(self, items: Any) -> dict[int, object]:
        """Returns the prompt of each row that has a completion, in the form of the rows themselves."""
        prompts = enumerate(map(prompt_of, items) if self.kind in ("texts", "chats") else ())
        return {row: each.text if isinstance(each, Encode) else each for row, each in prompts if each}

    def _serialized(self, items: Any) -> list[Any]:
        if self.kind == "table":
            return record_lines(items)
        if self.kind == "texts":
            return list(map(whole_text, items))
        return list(map(as_chat, items)) if self.kind == "chats" else items

    def _in_groups(self, columns: list[str], options: TableOptions) -> Iterator[RowBatch]:
        from parity.scan.groups import sorted_table

        with sorted_table(columns, options, self.name) as table:
            for chunk in self._chunks():
                table.add(chunk)
                self._progress("sorting", chunk.progress)
            self.contents.columns = table.settle()
            yield from table.batches(self._batch_bytes)

    def _chunks(self) -> Iterator[Chunk[Any]]:
        for chunk in self._stream:
            self.contents.bad_lines.add(chunk)
            if len(chunk):
                yield chunk

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stream.close()
