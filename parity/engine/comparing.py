"""Has a backend answer the requests behind a batch's rows, and enters where it differs from the reference."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from parity.backends import FatalCaseError, Loaded, Recorded, Side
from parity.cases import Case, Chat, case_key
from parity.compare import Mismatch, Pair
from parity.compare.pair import kind_of_difference
from parity.compare.verdicts import NotCompared, Violation
from parity.engine.batch import RowBatch
from parity.engine.ledger import Ledger
from parity.engine.parallel import ParallelBackend
from parity.engine.tally import Sample, Tally, add_numbers

REFUSED = NotCompared("the reference refuses it")
_NOT_ASKED = NotCompared("it holds no request that this backend can be asked", apart=True)
Requests = Mapping[int, Sequence[Case]]
"""The cases of each row, by its place in the batch."""


def topic_of(backend: str) -> str:
    return f"backend:{backend}"


def as_asked(requests: Requests, side: Side) -> Requests:
    """A side that would continue a chat's last answer is asked for that answer's prompt."""

    def fitted(case: Case) -> Case:
        is_cut = isinstance(case, Chat) and len(case.messages) > 1 and not side.can(case)
        return case.without_final_answer() if is_cut and isinstance(case, Chat) else case

    if side.traits.final_answer == "continued":
        requests = {row: list(map(fitted, cases)) for row, cases in requests.items()}
    return {row: list(filter(side.can, cases)) for row, cases in requests.items()}


def recorded(reference: Side, every: Sequence[Requests]) -> Recorded:
    """Keeps the reference's answers, so that its worker is free while the backends are asked."""
    cases = (case for requests in every for of_row in requests.values() for case in of_row)
    asked = [each for case in cases for each in case.questions() if reference.can(each)]
    return Recorded(reference.info, list(zip(asked, reference.answer(asked), strict=True)))


class Comparer:
    """Compares one backend with the reference, on one batch."""

    def __init__(self, tally: Tally, batch: RowBatch, backend: ParallelBackend) -> None:
        self._tally, self._batch, self._backend, self._side = tally, batch, backend, backend.first
        self.ledger = Ledger(batch.rows)

    def differs(self, row: int, mismatch: Mismatch) -> None:
        case, answers = mismatch.case, (mismatch.expected, mismatch.actual)
        self.ledger.differed.add(row)
        edits = kind_of_difference(*answers)
        # A server prints its own date, so only the edits are the same from day to day.
        is_dated = isinstance(case, Chat) and self._side.info.live_clock
        sides = edits if is_dated else [each.without_wording() for each in answers]
        violation = Violation("", sides=dict(zip(("expected", "actual"), answers, strict=True)))
        self._tally.note(
            topic_of(self._side.name),
            f"{sorted(case.needs)} {edits}",
            row,
            self._batch.place(row),
            Sample(case, violation),
            (self._side.kind, case, sides),
        )

    def count(self, operations: Mapping[str, int], refused: int) -> None:
        answered = self._tally.of(self._side.name)
        add_numbers(answered.operations, operations)
        answered.refused += refused

    def ask(self, requests: Requests, expected: Recorded, references: ParallelBackend, is_all: bool) -> None:
        """`is_all` says that the rows were compared in no other way, so that one with no case was not."""
        rows_of: dict[bytes, tuple[Case, list[int]]] = {}
        for row, cases in requests.items():
            able = [case for case in cases if all(map(expected.can, case.questions()))]
            for case in able:
                rows_of.setdefault(case_key(case), (case, []))[1].append(row)
            if is_all and not able:
                self.ledger.leave_out(row, _NOT_ASKED)
        cases = [case for case, _ in rows_of.values()]
        with self._backend.worker(self._batch.progress) as side:
            try:
                compared = Pair(expected, side).ask_both(cases)
                mismatches = self._on_the_servers_date(compared.mismatches, side, references)
            except FatalCaseError as fatal:
                if fatal.side is side and case_key(fatal.case) in rows_of:
                    mismatch = Mismatch(fatal.case, Pair(expected, side).expected(fatal.case), fatal.answer)
                    self.differs(rows_of[case_key(fatal.case)][1][0], mismatch)
                raise
        self.count(Counter(case.operation for case in compared.answered), compared.refused)
        for key in rows_of.keys() - map(case_key, compared.answered) if compared.refused else ():
            for row in rows_of[key][1]:
                self.ledger.leave_out(row, REFUSED)
        for mismatch in mismatches:
            case, rows = rows_of[case_key(mismatch.case)]
            for row in dict.fromkeys(rows):
                self.differs(row, replace(mismatch, case=case))

    def _on_the_servers_date(
        self, mismatches: list[Mismatch], side: Loaded, references: ParallelBackend
    ) -> list[Mismatch]:
        if not (mismatches and (side.info.live_clock or references.first.info.live_clock)):
            return mismatches
        with references.worker(self._batch.progress) as reference:
            return [
                replace(found, case=each.case)
                for each in mismatches
                if (found := Pair(reference, side).differs(each.case))
            ]
