"""Checks one batch, here or on another machine, and gives back only its tally."""

from collections.abc import Iterator, Mapping

import msgspec

from parity.backends import FatalCaseError, Loaded, LoadOptions, RefusedError
from parity.cases import Case
from parity.compare import Mismatch, Pair
from parity.compare.pair import kind_of_difference
from parity.data.discovery import KINDS_WITH_IDS
from parity.errors import NotRunError, ParityError
from parity.logs.judge import LogFacts
from parity.models import Profile
from parity.records import TableOptions
from parity.rules.row_filters import VocabularyFacts
from parity.scan import lengths, prefilters
from parity.scan.batch import RowBatch
from parity.scan.logs import LogBatches
from parity.scan.parallel import ParallelBackend
from parity.scan.prompts import compare_prompts
from parity.scan.store import Store
from parity.scan.tally import RowBuckets, SampleRow, Tally, single
from parity.scan.tokens import Reference, Tokens, ask
from parity.scan.trained import TrainedBatches


class ScanSettings(msgspec.Struct, frozen=True, kw_only=True):
    """All that a batch's tally depends on, besides the batch."""

    reference: str
    backends: list[str]
    tokenizers: dict[str, str]
    """The digest of the tokenizer that each backend loaded, the reference included."""
    load_options: LoadOptions
    table: TableOptions | None
    columns: list[str]
    room: int
    vocabulary: VocabularyFacts
    profile: Profile | None = None
    """For trained rows, the profile by which frames are recognised."""
    log_facts: LogFacts | None = None
    redact: bool


class Checker:
    def __init__(
        self, settings: ScanSettings, sides: Mapping[str, Loaded], workers: int, store: Store
    ) -> None:
        self._settings, self._stopped = settings, dict[str, str]()
        self._backends = {
            name: ParallelBackend(side, settings.load_options, workers, reference=name == settings.reference)
            for name, side in sides.items()
        }
        self._reference = Reference(
            self._backends[settings.reference],
            settings.tokenizers[settings.reference],
            settings.columns,
            store,
        )
        reference = self._backends[settings.reference]
        self._rows_with_ids = (
            LogBatches(reference, settings.log_facts, settings.room)
            if settings.log_facts
            else TrainedBatches(reference, settings.profile, settings.room)
        )

    def check(self, batch: RowBatch) -> Tally:
        settings, tally = self._settings, Tally(batches=1, progress=batch.progress)
        if batch.kind in KINDS_WITH_IDS:
            return self._check_ids(tally, batch)
        try:
            expected = self._reference.tokens(batch)
        except NotRunError as error:
            tally.not_run[settings.reference] = _reason(error, batch)
            return tally
        self._audit(tally, batch, expected)
        for name in self._backends.keys() - {settings.reference}:
            try:
                if name not in self._stopped:
                    self._compare(tally, batch, expected, name)
                    continue
            except NotRunError as error:
                self._stopped[name] = _reason(error, batch)
                if isinstance(error, FatalCaseError) and error.side.name == name:
                    row = batch.cases.index(error.case)
                    _add(tally, batch, name, row, Mismatch(error.case, expected.answer(row), error.answer))
            tally.not_run[name] = self._stopped[name]
        return tally

    def _check_ids(self, tally: Tally, batch: RowBatch) -> Tally:
        reference = self._settings.reference
        try:
            prompts = self._rows_with_ids.judge(tally, batch)
        except (NotRunError, RefusedError) as error:
            return Tally(batches=1, progress=batch.progress, not_run={reference: _reason(error, batch)})
        for name in self._backends.keys() - {reference}:
            try:
                if name not in self._stopped:
                    for row, mismatch in compare_prompts(
                        tally, batch, prompts, self._backends[name], self._backends[reference]
                    ):
                        _add(tally, batch, name, row, mismatch, mismatch.case)
                    continue
            except NotRunError as error:
                self._stopped[name] = _reason(error, batch)
            tally.not_run[name] = self._stopped[name]
        return tally

    def _audit(self, tally: Tally, batch: RowBatch, tokens: Tokens) -> None:
        settings = self._settings
        tally.answered[settings.reference] = batch.size - len(tokens.errors)
        tally.rows, tally.groups = batch.rows, len(batch.starts) - int(batch.continues)
        tally.tokens = sum(tokens.lengths[: batch.rows])
        if settings.table and settings.table.mode == "grouped":
            lengths.measure_groups(tally, batch, tokens, settings.room)
        else:
            lengths.measure_rows(tally, batch, tokens, settings.room)
        prefilters.sort_rows(tally, batch, tokens, settings.vocabulary)
        prefilters.find_refusals(tally, batch, tokens)
        if settings.table is None:
            prefilters.find_broken_boundaries(tally, batch, tokens)
        elif settings.table.route == "ids":
            prefilters.find_merged_openings(tally, batch, tokens)

    def _compare(self, tally: Tally, batch: RowBatch, expected: Tokens, name: str) -> None:
        with self._backends[name].worker(batch.progress) as side:
            actual = ask(side, batch, expected)
        for row, mismatch in self._mismatches(batch, expected, actual, name):
            _add(tally, batch, name, row, mismatch)
        tally.refused[name] = len(expected.errors.keys() | actual.errors.keys())
        tally.answered[name] = batch.size - tally.refused[name]

    def _mismatches(
        self, batch: RowBatch, expected: Tokens, actual: Tokens, name: str
    ) -> Iterator[tuple[int, Mismatch]]:
        rows, backends = (
            expected.rows_unlike(actual),
            (self._backends[self._settings.reference], self._backends[name]),
        )
        if not (
            rows and batch.kind == "chats" and any(backend.first.info.live_clock for backend in backends)
        ):
            for row in rows:
                yield row, Mismatch(batch.cases[row], expected.answer(row), actual.answer(row))
            return
        # A server prints its own date, which `Pair` gives to the other side.
        with backends[0].worker(batch.progress) as reference, backends[1].worker(batch.progress) as other:
            try:
                for row in rows:
                    if mismatch := Pair(reference, other).differs(batch.cases[row]):
                        yield row, mismatch
            finally:
                reference.forget()
                other.forget()

    def close(self) -> None:
        for backend in self._backends.values():
            backend.close()


def _reason(error: ParityError, batch: RowBatch) -> str:
    return f"{error} (in the batch that starts at {batch.place(0)})"


def _add(
    tally: Tally, batch: RowBatch, backend: str, row: int, mismatch: Mismatch, asked: Case | None = None
) -> None:
    """`asked` is the case, where it is not the row itself."""
    answers = [mismatch.expected, mismatch.actual]
    sample = SampleRow(mismatch.case, answers)  # type: ignore[arg-type]
    # Not an error's wording, which changes from run to run.
    identity = msgspec.json.encode([asked or batch.cases[row], answers[0].ids, answers[1].ids])
    buckets = tally.differing.setdefault(backend, RowBuckets())
    buckets.add(kind_of_difference(*answers), single(row, batch.place(row), sample, identity))
