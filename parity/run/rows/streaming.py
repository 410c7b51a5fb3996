"""Streams one data set through the engine: starts the backends, hands out the batches, and keeps the sum."""

import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass, field
from itertools import chain, islice

from msgspec.structs import replace

from parity.backends import Loaded, RefusedError
from parity.backends.crew import usable_cores
from parity.backends.variables import current_variables
from parity.cases.contract import Contract
from parity.data.chunks import CHUNK_BYTES
from parity.data.discovery import KINDS_WITH_IDS, Kind, find_sources
from parity.data.kinds import guess_kind
from parity.engine.batch import RowBatch
from parity.engine.checker import Checker, Settings
from parity.engine.corpus import Contents, Corpus, Progress
from parity.engine.lengths import join_part
from parity.engine.parallel import map_in_order
from parity.engine.tally import Tally
from parity.engine.tokens import identify
from parity.errors import InputError, NotRunError
from parity.models.kind import POOLING
from parity.records import TableOptions
from parity.records.frames import room_for_records
from parity.records.layout import schema_of
from parity.redaction import carried, is_redacting
from parity.run.collator_cut import with_collator_cut
from parity.run.pooling import pooling_reference, serves_pooling
from parity.run.servers import announce_requests
from parity.run.session import Session
from parity.run.target import DataFile, TableFile
from parity.store import Store, key_of, usable_folder

_SAVE_SECONDS = 2.0
_KIND_NAMES = {"table": "a table", "trained": "trained rows", "requests": "logged requests"}


@dataclass(frozen=True)
class ScanOptions:
    """How a scan's work is done. None of it changes the report."""

    workers: int | None = None
    ray: str | None = None
    cache: bool = True
    restart: bool = False
    batch_bytes: int = CHUNK_BYTES
    progress: Progress = lambda step, share: None
    say: Callable[[str], None] = lambda message: None


@dataclass(frozen=True)
class Training:
    """What logged requests are compared with."""

    contract: Contract = field(default_factory=Contract)
    sources: list[str] = field(default_factory=list)
    is_sample: bool = False


@dataclass(eq=False)
class Rows:
    """One data set, opened as far as its first batch. It can be streamed once."""

    name: str
    kind: Kind
    batches: Iterator[RowBatch]
    corpus: Corpus | None = None
    """It is None for rows that are held in memory."""
    store: Store = field(default_factory=lambda: Store(None))
    named: Sequence[str] = ()
    """The files, folders and patterns that the user gave."""
    settings: Settings | None = None
    tally: Tally = field(default_factory=Tally)
    training: Training = field(default_factory=Training)

    def __post_init__(self) -> None:
        self.first = next(self.batches, None)
        self.batches = chain(filter(None, [self.first]), self.batches)

    @property
    def contents(self) -> Contents:
        return self.corpus.contents if self.corpus else Contents()

    @property
    def table(self) -> TableOptions | None:
        return self.corpus.options if self.corpus else None


def open_rows(session: Session, kind: Kind | None, data: DataFile, options: ScanOptions) -> Rows:
    """Opens the user's files. With no `kind`, their first records tell what they hold."""
    store = Store(usable_folder() if options.cache else None, options.say)
    found = find_sources(data.sources, data.read_options)
    if kind is None:
        kind = guess_kind(found, data.read_options, session.files.kind() in POOLING)
        kind = "table" if session.files.release().run and kind == "texts" else kind
        options.say(f"reading {found.name} as {_KIND_NAMES.get(kind, kind)}. --as changes that")
    table: TableOptions | None = None
    if kind == "table" and isinstance(data, TableFile):
        table = data.options(session.target.route, session.files.run_options())
    is_pooling = kind in ("texts", "trained") and session.files.kind() in POOLING
    reading = with_collator_cut(data.read_options, session.files) if kind == "trained" else data.read_options
    corpus = Corpus(kind, found, reading, table, store, options.progress, options.batch_bytes, is_pooling)
    return Rows(corpus.name, kind, corpus.batches(), corpus, store, data.sources)


def start_backends(session: Session, names: list[str]) -> None:
    """Lets the backends load while the data is read. Whoever then asks for one meets its error too."""

    def start(name: str) -> None:
        with suppress(Exception, KeyboardInterrupt):
            session.sides.inspected() if name == session.target.reference else session.sides.load(name)

    for name in names:
        threading.Thread(target=carried(start), args=[name], daemon=True).start()


def stream(session: Session, rows: Rows, scan: ScanOptions | None = None) -> Rows:
    """Fills in the rows' tally. With no `scan` it is a check, which also decodes, and caches nothing."""
    options = scan or ScanOptions(cache=False)
    with rows.corpus or nullcontext():
        if rows.first is None:
            return rows
        options.progress("starting the backends", 0)
        try:
            sides = _able_sides(session, rows)
            rows.settings = settings = _settings(session, rows, sides, is_scan=scan is not None)
        except (NotRunError, RefusedError) as error:
            rows.tally.not_run[session.target.reference] = str(error)
            return rows
        # Nothing shows that a server still runs the tokenizer which answered the earlier rows.
        can_resume = scan is not None and not any(side.traits.remote for side in sides.values())
        key = key_of(rows.corpus.key, current_variables(), settings) if rows.corpus and can_resume else ""
        total = _RunningTotal(key, settings, options)
        with closing(_tallies(session, rows, total.tally.batches, sides, options)) as tallies:
            total.add_all(tallies)
        total.tally.not_run |= rows.tally.not_run
        rows.tally = total.tally
    rows.store.trim()
    return rows


class _RunningTotal:
    """Adds up the batches' tallies. With a key, it keeps the sum on disk, so that a scan can be resumed."""

    def __init__(self, key: str, settings: Settings, options: ScanOptions) -> None:
        self._key, self._settings, self._options = key, settings, options
        self._store = Store(usable_folder() if key else None, options.say)
        saved = None if options.restart else self._store.get("progress", key, bytes)
        self.tally = Tally.from_bytes(saved) if saved else Tally()
        if saved:
            options.say(f"resuming after {self.tally.rows:,} rows. --restart would check those again")

    def add_all(self, tallies: Iterator[Tally]) -> None:
        """Adds the tallies in order, and stops at the first in which the reference did not run."""
        total, settings, saved, is_whole = self.tally, self._settings, time.monotonic(), True
        try:
            for tally in tallies:
                if tally.not_run:
                    self._save()  # The next run starts at the batch that failed.
                is_whole = False
                if tally.part is not None:
                    join_part(total, tally.part, settings.room, settings.reference)
                total.add(tally)
                is_whole = True
                if settings.reference in total.not_run:
                    return
                if time.monotonic() - saved > _SAVE_SECONDS:
                    self._save()
                    saved = time.monotonic()
                self._options.progress(f"{total.rows:,} rows", total.progress)
        except BaseException as error:
            if is_whole:
                self._save()
            if isinstance(error, KeyboardInterrupt):
                resumes = ". The same command resumes" if self._key else ""
                self._options.say(f"stopped after {total.rows:,} rows{resumes}")
            raise
        if not total.not_run:  # The scan reached its end, so the next one starts anew.
            self._store.remove("progress", self._key)

    def _save(self) -> None:
        if self.tally.batches and not self.tally.not_run:
            self._store.put("progress", self._key, self.tally.to_bytes())


def _tallies(
    session: Session, rows: Rows, done: int, sides: dict[str, Loaded], options: ScanOptions
) -> Generator[Tally]:
    """Yields the tally of each batch after those that are done."""
    settings, batches = rows.settings, islice(rows.batches, done, None)
    assert settings is not None
    if options.ray is not None:
        from parity.engine.cluster import tallies_on_ray

        model = session.files.model
        yield from tallies_on_ray(options.ray, model, settings, batches, options.workers, options.cache)
        return
    workers = options.workers or usable_cores()
    describer = session.sides.load(settings.describer, reference=True)
    with closing(Checker(settings, sides, describer, workers, rows.store)) as checker:
        yield from map_in_order(checker.check, batches, workers)


def _require_able(side: Loaded, kind: Kind) -> None:
    """Stops a side that cannot be given the rows themselves. Decoding their IDs is no substitute."""
    operation = "chat" if kind == "chats" else "encode"
    if side.traits.gives_only_counts and kind not in KINDS_WITH_IDS:
        operation = "count:chat" if kind == "chats" else "count:text"
    elif side.traits.gives_only_counts:
        operation = "count"
    if operation not in side.operations:
        raise NotRunError(f"{side.name} has no `{operation}`, so choose another backend for this data")


def _able_sides(session: Session, rows: Rows) -> dict[str, Loaded]:
    """Returns the backends that can answer these rows, and notes in the tally why any other cannot."""
    reference = session.sides.reference()
    if rows.kind == "chats" and not session.sides.inspected().facts.chat_templates:
        raise InputError(
            f"{session.files.model.name} has no chat template, so {rows.name} cannot be used. Use --texts."
        )
    if reference.refusal is not None:
        raise NotRunError(f"the reference, {reference.name}, cannot load the model: {reference.refusal}")
    _require_able(reference, rows.kind)
    sides = {reference.name: reference}
    for name in session.target.under_test:
        try:
            side = session.sides.load(name)
            if side.refusal is not None:
                raise NotRunError("it cannot load the model")
            _require_able(side, rows.kind)
            if rows.kind == "texts" and serves_pooling(side):
                trainer = pooling_reference(session)
                sides[trainer.name] = trainer
            if side.traits.gives_only_counts:
                announce_requests(session, side)
            sides[name] = side
        except NotRunError as error:
            rows.tally.not_run[name] = str(error)
    return sides


def _settings(session: Session, rows: Rows, sides: dict[str, Loaded], is_scan: bool) -> Settings:
    inspected, reference = session.sides.inspected_for(rows.kind), session.target.reference
    if inspected.pipeline is None and rows.kind in KINDS_WITH_IDS:
        raise NotRunError("token IDs can be read only with a tokenizer that is built on `tokenizers`")
    room = inspected.use.context
    if rows.table:
        profile = session.sides.profile()
        schema = schema_of(rows.contents.columns)
        room = room_for_records(profile, sides[reference].encode([profile.fill(schema)])[0])
    return Settings(
        reference=reference,
        backends=[name for name in sides if name in session.target.under_test],
        pooling_reference=next(iter(sides.keys() - {reference, *session.target.under_test}), None),
        tokenizers={name: identify(side, name == reference) for name, side in sides.items() if is_scan},
        load_options=session.sides.load_options(),
        describer=inspected.side.name,
        stop_ids=inspected.stops().ids,
        use=replace(inspected.use, training=rows.training.contract),
        table=rows.table,
        columns=rows.contents.columns,
        room=room,
        is_scan=is_scan,
        redact=is_redacting(),
    )
