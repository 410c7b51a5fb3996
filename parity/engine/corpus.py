"""The user's files as a repeatable run of batches. A second reading comes from the cache."""

import hashlib
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import cached_property, partial
from importlib.metadata import version
from itertools import chain, islice
from typing import Any, Self

import msgspec
from msgspec.structs import replace

from parity.cases import Encode
from parity.cases.suites.own_data import prompt_of
from parity.data import BadLines, Chunk, Reader, ReadOptions, TableReader, open_table, open_texts
from parity.data.chunks import CHUNK_BYTES
from parity.data.discovery import DataFiles, Kind
from parity.data.texts import whole_text
from parity.engine.batch import RowBatch
from parity.engine.tally import add_numbers
from parity.errors import InputError
from parity.inputs.kinds import ROW_KINDS
from parity.records import TableOptions
from parity.records.jsonl import record_lines
from parity.redaction import is_redacting
from parity.store import Store, key_of

RECORD_FORMAT_VERSION = 1
_OPENERS: dict[str, Callable[..., Reader[Any]]] = {
    "table": open_table,
    "texts": open_texts,
    **{name: kind.open for name, kind in ROW_KINDS.items()},
}

Progress = Callable[[str, float], None]
"""Is told a step's name, and the share of it that is done."""


class Contents(msgspec.Struct):
    """What reading found. `columns` is known with the first batch, and the rest after the last."""

    columns: list[str] = []
    notes: list[str] = []
    bad_lines: BadLines = msgspec.field(default_factory=BadLines)
    bad_lines_in: dict[str, int] = {}
    """How many of them each file has."""
    batches: list[str] = []
    """Their keys in the cache."""


def serialization_versions() -> dict[str, object]:
    return {"records": RECORD_FORMAT_VERSION, "pandas": version("pandas"), "pyarrow": version("pyarrow")}


def _batch(kind: Kind, chunk: Chunk[Any], content: list[Any], **more: Any) -> RowBatch:
    return RowBatch(
        kind=kind,
        content=msgspec.json.encode(content),
        files=[f"{chunk.file}, {chunk.unit}"],
        numbers=list(chunk.numbers),
        progress=chunk.progress,
        **more,
    )


def _batch_of_texts(chunk: Chunk[list[Any]]) -> RowBatch:
    prompts = enumerate(map(prompt_of, chunk.items))
    openings = {row: each.text for row, each in prompts if isinstance(each, Encode)}
    texts = [*map(whole_text, chunk.items), *openings.values()]
    return _batch("texts", chunk, texts, openings=list(openings))


def _with_neighbours(kind: Kind, chunks: Iterable[Chunk[list[Any]]]) -> Iterator[RowBatch]:
    """Gives each chunk's rows the neighbours that their kind asks for."""
    reach, waiting = ROW_KINDS[kind].reach, deque[Chunk[list[Any]]]()
    before = deque[Any](maxlen=reach)
    for following in chain(chunks, [None]):
        waiting += filter(None, [following])
        while waiting and (following is None or sum(map(len, waiting)) - len(waiting[0]) >= reach):
            chunk = waiting.popleft()
            after = islice(chain.from_iterable(each.items for each in waiting), reach)
            yield _batch(kind, chunk, [*before, *chunk.items, *after], before=len(before))
            before += chunk.items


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
        is_pooling: bool = False,
    ) -> None:
        """`is_pooling` says that these texts or trained rows are for an embedder, reranker or classifier."""
        self.kind, self.options, self.contents = kind, options, Contents()
        self._store, self._progress, self._batch_bytes = store, progress, batch_bytes
        if options is not None:
            options.validate()
        opener = partial(_OPENERS[kind], is_pooling=True) if is_pooling else _OPENERS[kind]
        self._stream = opener(found, reading, batch_bytes)
        self.name = self._stream.name
        self._as_found = self._file_states()
        # The route and the packing limit change no record.
        layout = options and replace(options, route="ids", max_sequences=None)
        # The notes are kept with the records, and may quote them.
        self._setting = [kind, reading, layout, batch_bytes, found.notes, is_redacting(), is_pooling]

    @cached_property
    def key(self) -> str:
        """Stands for every batch. It takes a pass over the files, so only a cache or a resumption asks."""
        return key_of(self._stream.digests(), self._setting, serialization_versions())

    def batches(self) -> Generator[RowBatch]:
        done = 0
        if kept := self._store.folder and self._store.get("records", self.key, Contents):
            self.contents = kept
            for key in kept.batches:
                if (packed := self._store.get("records", key, bytes)) is None:
                    break
                yield RowBatch.from_bytes(packed)
                done += 1
            else:
                return
        yield from islice(self._read_and_keep(), done, None)

    def _read_and_keep(self) -> Iterator[RowBatch]:
        self.contents = contents = Contents(self.contents.columns)
        for batch in self._read():
            if self._store.is_writing:
                packed = batch.to_bytes()
                contents.batches.append(hashlib.sha256(packed).hexdigest())
                self._store.put("records", contents.batches[-1], packed)
            yield batch
        if self._file_states() != self._as_found:
            raise InputError(f"{self.name} changed while it was read. Check it when it is complete.")
        contents.notes = self._stream.notes
        if self._store.is_writing and not self._stream.names_other_files:
            self._store.put("records", self.key, contents)

    def _file_states(self) -> list[tuple[int, int] | None]:
        found = (path.stat() if path.exists() else None for path in self._stream.paths)
        return [each and (each.st_size, each.st_mtime_ns) for each in found]

    def _read(self) -> Iterator[RowBatch]:
        if self.kind in ROW_KINDS:
            return _with_neighbours(self.kind, self._chunks())
        if not isinstance(self._stream, TableReader):
            return map(_batch_of_texts, self._chunks())
        assert self.options is not None
        self._progress("settling the column types", 0)
        if self.options.mode != "tabular":
            return self._in_groups(self._stream.columns, self.options)
        self.contents.columns = list(map(str, self._stream.columns))
        return (_batch("table", chunk, record_lines(chunk.items)) for chunk in self._chunks())

    def _in_groups(self, columns: list[str], options: TableOptions) -> Iterator[RowBatch]:
        from parity.engine.groups import sorted_table

        with sorted_table(columns, options, self.name) as table:
            for chunk in self._chunks():
                table.add(chunk)
                self._progress("sorting", chunk.progress)
            self.contents.columns = table.settle()
            yield from table.batches(self._batch_bytes)

    def _chunks(self) -> Iterator[Chunk[Any]]:
        for chunk in self._stream:
            self.contents.bad_lines.add(chunk)
            if chunk.problems:
                add_numbers(self.contents.bad_lines_in, {chunk.file: len(chunk.problems)})
            if len(chunk):
                yield chunk

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stream.close()
