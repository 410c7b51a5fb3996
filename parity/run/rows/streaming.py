"""Streams one data set through the engine: starts the backends, hands out the batches, and keeps the sum."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from itertools import chain, islice

from parity.backends import Loaded, RefusedError
from parity.backends.crew import usable_cores
from parity.backends.variables import current_variables
from parity.data import BadLines
from parity.data.chunks import CHUNK_BYTES
from parity.data.discovery import KINDS_WITH_IDS, Kind, find_sources
from parity.data.kinds import guess_kind
from parity.engine.batch import RowBatch
from parity.engine.checker import Checker, Settings
from parity.engine.corpus import Contents, Corpus, Progress
from parity.engine.parallel import map_in_order
from parity.engine.resume import RunningTotal
from parity.engine.store import Store
from parity.engine.tally import Tally
from parity.engine.tokens import identify
from parity.errors import InputError, NotRunError
from parity.records import TableOptions
from parity.records.frames import room_for_records
from parity.records.layout import schema_of
from parity.redaction import carried, is_redacting
from parity.run.session import Session
from parity.run.target import DataFile, TableFile
from parity.storage import cache_folder, digest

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

    def store(self) -> Store:
        return Store(cache_folder() if self.cache else None, self.say)


@dataclass(eq=False)
class Rows:
    """One data set, opened as far as its first batch. It can be streamed once."""

    name: str
    kind: Kind
    batches: Iterator[RowBatch]
    corpus: Corpus | None = None
    """It is None for rows that are held in memory."""
    first: RowBatch | None = None
    settings: Settings | None = None
    tally: Tally = field(default_factory=Tally)

    def __post_init__(self) -> None:
        self.first = next(self.batches, None)

    @property
    def contents(self) -> Contents:
        return self.corpus.contents if self.corpus else Contents()

    @property
    def bad_lines(self) -> BadLines:
        return self.contents.bad_lines

    @property
    def table(self) -> TableOptions | None:
        return self.corpus.options if self.corpus else None


def open_rows(
    session: Session, kind: Kind | None, data: DataFile, store: Store, options: ScanOptions
) -> Rows:
    """Opens the user's files. With no `kind`, their first records tell what they hold."""
    found = find_sources(data.sources, data.read_options)
    if kind is None:
        kind = guess_kind(found, data.read_options)
        kind = "table" if session.files.release().run and kind == "texts" else kind
        options.say(f"reading {found.name} as {_KIND_NAMES.get(kind, kind)}. --as changes that")
    table: TableOptions | None = None
    if kind == "table" and isinstance(data, TableFile):
        table = data.options(session.target.route, session.files.run_options())
    corpus = Corpus(kind, found, data.read_options, table, store, options.progress, options.batch_bytes)
    return Rows(corpus.name, kind, corpus.batches(), corpus)


def start_backends(session: Session, names: list[str]) -> None:
    """Lets the backends load while the data is read. Whoever then asks for one meets its error too."""

    def start(name: str) -> None:
        with suppress(Exception, KeyboardInterrupt):
            session.sides.inspected() if name == session.target.reference else session.sides.load(name)

    for name in names:
        threading.Thread(target=carried(start), args=[name], daemon=True).start()


def stream(session: Session, rows: Rows, store: Store, scan: ScanOptions | None) -> Rows:
    """Fills in the rows' tally. With no `scan` it is a check, which also decodes, and caches nothing."""
    options = scan or ScanOptions(cache=False)
    with ExitStack() as stack:
        stack.enter_context(rows.corpus) if rows.corpus else None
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
        key = digest([rows.corpus.key, current_variables()]) if rows.corpus and can_resume else ""
        saved = Store(cache_folder() if can_resume else None, options.say)
        total = RunningTotal(key, settings, saved, options.restart)
        if total.tally.batches:
            options.say(f"resuming after {total.tally.rows:,} rows. --restart would check those again")
        rest = islice(chain([rows.first], rows.batches), total.tally.batches, None)
        tallies = _tallies(session, settings, sides, rest, store, options, stack)
        try:
            total.add_all(tallies, lambda tally: options.progress(f"{tally.rows:,} rows", tally.progress))
        except KeyboardInterrupt:
            resumes = ". The same command resumes" if can_resume else ""
            options.say(f"stopped after {total.tally.rows:,} rows{resumes}")
            raise
        total.finish()
        total.tally.not_run |= rows.tally.not_run
        rows.tally = total.tally
    store.trim()
    return rows


def _tallies(
    session: Session,
    settings: Settings,
    sides: dict[str, Loaded],
    batches: Iterator[RowBatch],
    store: Store,
    options: ScanOptions,
    stack: ExitStack,
) -> Iterator[Tally]:
    if options.ray is not None:
        from parity.engine.cluster import tallies_on_ray

        found = tallies_on_ray(
            options.ray, session.files.model, settings, batches, options.workers, options.cache
        )
        return stack.enter_context(closing(found))
    workers, describer = (
        options.workers or usable_cores(),
        session.sides.load(settings.describer, reference=True),
    )
    checker = stack.enter_context(closing(Checker(settings, sides, describer, workers, store)))
    return stack.enter_context(closing(map_in_order(checker.check, batches, workers)))


def _require_able(side: Loaded, kind: Kind) -> None:
    """Stops a side that cannot be given the rows themselves. Decoding their IDs is no substitute."""
    operation = "chat" if kind == "chats" else "encode"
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
        backends=[name for name in sides if name != reference],
        tokenizers={name: identify(side, reference) for name, side in sides.items() if is_scan},
        load_options=session.sides.load_options(),
        describer=inspected.side.name,
        stop_ids=inspected.stops().ids,
        use=inspected.use,
        table=rows.table,
        columns=rows.contents.columns,
        room=room,
        is_scan=is_scan,
        redact=is_redacting(),
    )
