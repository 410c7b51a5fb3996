"""A table's training frames as Parquet, from the batches and the cached IDs that a scan uses."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from parity.backends.crew import usable_cores
from parity.engine.batch import RowBatch
from parity.engine.corpus import Corpus, serialization_versions
from parity.engine.parallel import ParallelBackend, map_in_order
from parity.engine.tokens import Reference, Tokens, identify
from parity.errors import InputError
from parity.models import Profile
from parity.records import Layout, TableOptions, TrainingExample, build_frames
from parity.records.frames import FRAMES_VERSION, DoesNotFitError, PromptDoesNotFitError, frame_prompt
from parity.records.layout import Group, schema_of
from parity.redaction import private
from parity.run.rows.streaming import ScanOptions, open_rows, start_backends
from parity.run.session import Session
from parity.run.target import DataFile
from parity.storage import draft_of

_SCHEMA = pa.schema(
    {"input_ids": pa.list_(pa.int32()), "labels": pa.list_(pa.int32()), "attention_mask": pa.list_(pa.int8())}
)


@dataclass
class _Packer:
    """Packing is greedy, so only the last example so far can still change. Its records are held back."""

    name: str
    options: TableOptions
    profile: Profile
    encoded_prompt: list[int]
    ids: list[list[int]] = field(default_factory=list)
    places: list[str] = field(default_factory=list)
    groups: list[Group] = field(default_factory=list)
    last: list[TrainingExample] = field(default_factory=list)

    def add(self, batch: RowBatch, tokens: Tokens) -> list[TrainingExample]:
        if tokens.errors:
            row = min(tokens.errors)
            raise InputError(
                f"{batch.place(row)}: the reference cannot encode it ({private(tokens.errors[row])})."
            )
        held = len(self.ids)
        self.ids += map(tokens.ids, range(batch.rows))
        self.places += map(batch.place, range(batch.rows))
        for rows, key in zip(batch.groups or [range(batch.rows)], batch.keys or [None], strict=True):
            if not self.groups or (batch.starts and not batch.continues):
                self.groups.append(Group(key, []))
            self.groups[-1].records.extend(held + row for row in rows)
        # The IDs are known, so no text is needed.
        order = list(range(len(self.ids)))
        layout = Layout(self.name, self.options, [], [], order, self.groups, self.places.__getitem__)
        frames = build_frames(layout, self.profile, lambda *_: [self.encoded_prompt, *self.ids])
        *finished, last = frames.examples
        self._hold_back(last)
        return finished

    def _hold_back(self, last: TrainingExample) -> None:
        start, self.last = last.sequences[0][0], [last]
        self.ids, self.places = self.ids[start:], self.places[start:]
        self.groups = [
            Group(group.key, [record - start for record in records])
            for group, records in zip(self.groups[-len(last.sequences) :], last.sequences, strict=True)
        ]


def _examples(packer: _Packer, encoded: Iterator[tuple[RowBatch, Tokens]]) -> Iterator[list[TrainingExample]]:
    for batch, tokens in encoded:
        try:
            yield packer.add(batch, tokens)
        except DoesNotFitError as error:
            length = error.length
            is_group = packer.options.mode == "grouped" and not isinstance(error, PromptDoesNotFitError)
            while is_group and batch.unfinished:
                batch, tokens = next(encoded)
                length += sum(tokens.lengths)
            raise DoesNotFitError(error.subject, length, error.room, error.fix) from None
    yield packer.last


def _write(examples: Iterable[list[TrainingExample]], description: dict[str, object], path: Path) -> int:
    schema, count = _SCHEMA.with_metadata({"parity": msgspec.json.encode(description)}), 0
    with draft_of(path, private=True) as draft, pq.ParquetWriter(draft, schema, compression="zstd") as writer:
        for some in filter(None, examples):
            columns = {name: [getattr(example, name) for example in some] for name in schema.names}
            writer.write_table(pa.table(columns, schema))
            count += len(some)
    return count


def write_frames(session: Session, data: DataFile, path: Path, options: ScanOptions) -> tuple[Corpus, int]:
    """Writes a table's frames, and returns what was read with the number of examples."""
    workers = options.workers or usable_cores()
    session.files.release()
    start_backends(session, [session.target.reference])
    rows = open_rows(session, "table", data, options)
    assert rows.corpus is not None
    with rows.corpus as corpus:
        profile, side, columns = session.sides.profile(), session.sides.reference(), corpus.contents.columns
        assert corpus.options is not None
        (prompt,) = side.encode([profile.fill(schema_of(columns))])
        description: dict[str, object] = {
            "frames_version": FRAMES_VERSION,
            "profile": profile,
            "table": corpus.options,
            "columns": columns,
            "prompt_ids": frame_prompt(profile, prompt),
            "serialization": serialization_versions(),
            "versions": side.info.versions,
            "files": side.model.digests(),
        }
        with closing(ParallelBackend(side, session.target.load_options, workers, reference=True)) as backend:
            reference = Reference(backend, identify(side, is_reference=True), columns, rows.store)

            def encoded() -> Iterator[tuple[RowBatch, Tokens]]:
                for each in map_in_order(
                    lambda batch: (batch, reference.tokens(batch)), rows.batches, workers
                ):
                    options.progress("packing", each[0].progress)
                    yield each

            packer = _Packer(corpus.name, corpus.options, profile, prompt)
            count = _write(_examples(packer, encoded()), description, path)
    rows.store.trim()
    return corpus, count
