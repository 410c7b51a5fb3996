"""One scan: starts the backends, plans, streams the batches through them, and holds the total."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from itertools import chain, islice

from parity.backends import SWITCHES, Loaded, RefusedError
from parity.backends.crew import usable_cores
from parity.data.chunks import CHUNK_BYTES
from parity.data.discovery import LOG_KINDS, Kind, find_sources
from parity.data.kinds import guess_kind
from parity.errors import InputError, NotRunError
from parity.records import TableOptions
from parity.records.frames import NO_LIMIT, room_for_records
from parity.redaction import is_redacting
from parity.rules.bytes_kept import missing_bytes
from parity.rules.row_filters import VocabularyFacts
from parity.run import DataFile, TableFile
from parity.run.logs import log_facts
from parity.run.rows import require_able
from parity.run.session import Session
from parity.run.trained import frame_profile
from parity.scan.batch import RowBatch
from parity.scan.checker import Checker, ScanSettings
from parity.scan.corpus import Corpus, Progress
from parity.scan.parallel import map_in_order
from parity.scan.resume import RunningTotal
from parity.scan.store import Store
from parity.scan.tally import Tally
from parity.scan.tokens import identify
from parity.storage import cache_folder, digest

_KIND_NAMES = {"table": "a table", "trained": "trained rows", "requests": "logged requests"}


@dataclass(frozen=True)
class ScanOptions:
    """How the work is done. None of it changes the report."""

    workers: int | None = None
    ray: str | None = None
    cache: bool = True
    restart: bool = False
    batch_bytes: int = CHUNK_BYTES
    progress: Progress = lambda step, share: None
    say: Callable[[str], None] = lambda message: None

    def store(self) -> Store:
        return Store(cache_folder() if self.cache else None, self.say)


@dataclass
class Scan:
    """What a scan came to."""

    corpus: Corpus
    first: RowBatch | None = None
    settings: ScanSettings | None = None
    context: int = NO_LIMIT
    tally: Tally = field(default_factory=Tally)


def open_corpus(
    session: Session, kind: Kind | None, data: DataFile, store: Store, options: ScanOptions
) -> Corpus:
    """Opens the user's files. With no `kind`, their first records tell what they hold."""
    found = find_sources(data.sources, data.read_options)
    if kind is None:
        kind = guess_kind(found, data.read_options)
        kind = "table" if session.release().run and kind == "texts" else kind
        options.say(f"reading {found.name} as {_KIND_NAMES.get(kind, kind)}. --as changes that")
    table: TableOptions | None = None
    if kind == "table" and isinstance(data, TableFile):
        table = data.options(session.target.route, session.run_options())
    return Corpus(kind, found, data.read_options, table, store, options.progress, options.batch_bytes)


def start_backends(session: Session, names: list[str]) -> None:
    """Lets the backends load while the data is read. Whoever then asks for one meets its error too."""

    def start(name: str) -> None:
        with suppress(Exception, KeyboardInterrupt):
            session.inspected() if name == session.target.reference else session.load(name)

    for name in names:
        threading.Thread(target=start, args=[name], daemon=True).start()


def run_scan(session: Session, kind: Kind | None, data: DataFile, options: ScanOptions) -> Scan:
    target, store = session.target, options.store()
    session.release()
    start_backends(session, [target.reference, *target.under_test])
    with ExitStack() as stack:
        options.progress("reading", 0)
        corpus = stack.enter_context(open_corpus(session, kind, data, store, options))
        batches = stack.enter_context(closing(corpus.batches()))
        scan = Scan(corpus, next(batches, None))
        if scan.first is None:
            return scan
        options.progress("starting the backends", 0)
        try:
            sides = _able_sides(session, scan)
            scan.settings = settings = _settings(session, scan, sides)
        except (NotRunError, RefusedError) as error:
            scan.tally.not_run[target.reference] = str(error)
            return scan
        switches = [os.environ.get(name) for name in SWITCHES]
        # Nothing shows that a server still runs the tokenizer which answered the earlier rows.
        can_resume = not any(side.traits.remote for side in sides.values())
        saved = Store(cache_folder() if can_resume else None, options.say)
        total = RunningTotal(digest([corpus.key, switches]), settings, saved, options.restart)
        if total.tally.batches:
            options.say(f"resuming after {total.tally.rows:,} rows. --restart would check those again")
        rest = islice(chain([scan.first], batches), total.tally.batches, None)
        tallies = _tallies(session, settings, sides, rest, store, options, stack)
        try:
            total.add_all(tallies, lambda tally: options.progress(f"{tally.rows:,} rows", tally.progress))
        except KeyboardInterrupt:
            options.say(
                f"stopped after {total.tally.rows:,} rows"
                + (". The same command resumes" if can_resume else "")
            )
            raise
        total.finish()
        total.tally.not_run |= scan.tally.not_run
        scan.tally = total.tally
    store.trim()
    return scan


def _tallies(
    session: Session,
    settings: ScanSettings,
    sides: dict[str, Loaded],
    batches: Iterator[RowBatch],
    store: Store,
    options: ScanOptions,
    stack: ExitStack,
) -> Iterator[Tally]:
    if options.ray is not None:
        from parity.scan.cluster import tallies_on_ray

        found = tallies_on_ray(options.ray, session.model, settings, batches, options.workers, options.cache)
        return stack.enter_context(closing(found))
    workers = options.workers or usable_cores()
    checker = stack.enter_context(closing(Checker(settings, sides, workers, store)))
    return stack.enter_context(closing(map_in_order(checker.check, batches, workers)))


def _able_sides(session: Session, scan: Scan) -> dict[str, Loaded]:
    """Returns the backends that can answer these rows, and notes in the tally why any other cannot."""
    reference, is_chats = session.reference(), scan.corpus.kind == "chats"
    facts = session.inspected().facts
    if is_chats and not facts.chat_templates:
        raise InputError(
            f"{session.model.name} has no chat template, so {scan.corpus.name} cannot be rendered. "
            "Scan it as texts."
        )
    if reference.refusal is not None:
        raise NotRunError(f"the reference, {reference.name}, cannot answer: {reference.refusal}")
    require_able(reference, scan.corpus.kind)
    sides = {reference.name: reference}
    for name in session.target.backends:
        try:
            side = sides.get(name) or session.load(name)
            if side.refusal is not None:
                raise NotRunError("it cannot load the model")
            require_able(side, scan.corpus.kind)
            if is_chats and side.traits.final_answer == "continued":
                raise NotRunError("it continues a chat's last answer. Start it with --no-prefill-assistant")
            sides[name] = side
        except NotRunError as error:
            scan.tally.not_run[name] = str(error)
    return sides


def _settings(session: Session, scan: Scan, sides: dict[str, Loaded]) -> ScanSettings:
    inspected, corpus, reference = session.inspected(), scan.corpus, session.target.reference
    scan.context = room = session.context_of(corpus.kind)
    if corpus.kind == "table":
        profile = session.profile()
        (prompt,) = sides[reference].encode([profile.fill(corpus.layout([]).schema)])
        room = room_for_records(profile, prompt)
    return ScanSettings(
        reference=reference,
        backends=[name for name in sides if name != reference],
        tokenizers={name: identify(side, reference) for name, side in sides.items()},
        load_options=session.target.load_options,
        table=corpus.options,
        columns=corpus.contents.columns,
        room=room,
        profile=frame_profile(session) if corpus.kind == "trained" else None,
        log_facts=log_facts(session, corpus.kind) if corpus.kind in LOG_KINDS else None,
        vocabulary=VocabularyFacts(
            tuple(token.content for token in inspected.facts.special_tokens),
            missing_bytes(inspected),
        ),
        redact=is_redacting(),
    )
