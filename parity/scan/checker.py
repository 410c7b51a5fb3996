"""Checks one batch, here or on another machine, and gives back only its tally."""

import hashlib
from collections.abc import Iterator, Mapping

import msgspec
from rapidfuzz.distance import Levenshtein

from parity.backends import FatalCaseError, Loaded, LoadOptions
from parity.cases import Answer
from parity.compare import Mismatch, Pair
from parity.errors import NotRunError
from parity.records import TableOptions
from parity.scan import lengths, screens
from parity.scan.batch import Batch
from parity.scan.crew import Crew
from parity.scan.store import Store
from parity.scan.tally import Example, Piles, Tally, single
from parity.scan.tokens import Reference, Tokens, ask


class Plan(msgspec.Struct, frozen=True, kw_only=True):
    """All that a batch's tally depends on, besides the batch."""

    reference: str
    backends: list[str]
    tokenizers: dict[str, str]
    """The digest of each of those."""
    load_options: LoadOptions
    table: TableOptions | None
    columns: list[str]
    room: int
    special_texts: tuple[str, ...]
    missing_bytes: bytes
    redact: bool


class Checker:
    def __init__(self, plan: Plan, sides: Mapping[str, Loaded], workers: int, store: Store) -> None:
        self._plan, self._stopped = plan, dict[str, str]()
        self._crews = {
            name: Crew(side, plan.load_options, workers, reference=name == plan.reference)
            for name, side in sides.items()
        }
        self._reference = Reference(
            self._crews[plan.reference], plan.tokenizers[plan.reference], plan.columns, store
        )

    def check(self, batch: Batch) -> Tally:
        plan, tally = self._plan, Tally(batches=1, progress=batch.progress)
        try:
            expected = self._reference.tokens(batch)
        except NotRunError as error:
            tally.not_run[plan.reference] = _reason(error, batch)
            return tally
        self._audit(tally, batch, expected)
        for name in self._crews.keys() - {plan.reference}:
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

    def _audit(self, tally: Tally, batch: Batch, tokens: Tokens) -> None:
        plan = self._plan
        tally.answered[plan.reference] = batch.size
        tally.rows, tally.groups = batch.rows, len(batch.starts) - batch.continues
        tally.tokens = sum(tokens.lengths[: batch.rows])
        if plan.table and plan.table.mode == "grouped":
            lengths.measure_groups(tally, batch, tokens, plan.room, plan.redact)
        else:
            lengths.measure_rows(tally, batch, tokens, plan.room)
        screens.find_special_text(tally, batch, plan.special_texts)
        screens.find_lost_bytes(tally, batch, plan.missing_bytes)
        screens.find_refusals(tally, batch, tokens)
        if plan.table and plan.table.route == "ids":
            screens.find_merged_openings(tally, batch, tokens)
        if batch.kind == "chats":
            screens.sort_chats(tally, batch, tokens)

    def _compare(self, tally: Tally, batch: Batch, expected: Tokens, name: str) -> None:
        with self._crews[name].worker(batch.progress) as side:
            actual = ask(side, batch, expected)
        for row, mismatch in self._mismatches(batch, expected, actual, name):
            _add(tally, batch, name, row, mismatch)
        tally.answered[name] = batch.size

    def _mismatches(
        self, batch: Batch, expected: Tokens, actual: Tokens, name: str
    ) -> Iterator[tuple[int, Mismatch]]:
        rows, crews = expected.rows_unlike(actual), (self._crews[self._plan.reference], self._crews[name])
        if not (rows and batch.kind == "chats" and any(crew.first.info.live_clock for crew in crews)):
            for row in rows:
                yield row, Mismatch(batch.cases[row], expected.answer(row), actual.answer(row))
            return
        # A server prints its own date, which `Pair` gives to the other side.
        with crews[0].worker(batch.progress) as reference, crews[1].worker(batch.progress) as other:
            try:
                for row in rows:
                    if mismatch := Pair(reference, other).differs(batch.cases[row]):
                        yield row, mismatch
            finally:
                reference.forget()
                other.forget()

    def close(self) -> None:
        for crew in self._crews.values():
            crew.close()


def _reason(error: NotRunError, batch: Batch) -> str:
    return f"{error} (in the batch that starts at {batch.place(0)})"


def _add(tally: Tally, batch: Batch, backend: str, row: int, mismatch: Mismatch) -> None:
    answers = [mismatch.expected, mismatch.actual]
    example = Example(mismatch.case, answers)  # type: ignore[arg-type]
    # Not an error's wording, which changes from run to run.
    identity = msgspec.json.encode([batch.cases[row], answers[0].ids, answers[1].ids])
    piles = tally.differing.setdefault(backend, Piles())
    piles.add(_kind_of_difference(*answers), single(row, batch.place(row), example, identity))


def _kind_of_difference(expected: Answer, actual: Answer) -> str:
    """Rows are of one kind if the same IDs give way to the same IDs in them."""
    left, right = expected.ids, actual.ids
    if left is None or right is None:
        kind: object = (expected.error, actual.error, actual.fatal)
    else:
        edits = Levenshtein.opcodes(left, right, score_hint=8).as_list()
        kind = sorted({(*left[a:b], -1, *right[c:d]) for tag, a, b, c, d in edits if tag != "equal"})
    return hashlib.sha256(msgspec.json.encode(kind)).hexdigest()[:32]
