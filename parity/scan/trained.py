"""Judges a scan's batches of trained rows, by the rules that `check` uses."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import msgspec

from parity.backends import FatalCaseError, Recorded
from parity.cases import FROZEN_DATE, Case, case_key
from parity.cases.trained_row import TrainedRow
from parity.compare import Mismatch, Pair
from parity.errors import NotRunError
from parity.memo import once
from parity.models import Profile
from parity.run.session import inspect_model
from parity.scan.batch import RowBatch
from parity.scan.lengths import count_lengths
from parity.scan.parallel import ParallelBackend
from parity.scan.tally import Tally
from parity.trained.conventions import Conventions
from parity.trained.judge import judge_rows

_decode_rows = msgspec.json.Decoder(list[TrainedRow]).decode


class BatchPrompts(NamedTuple):
    """The prompts of a batch's rows, which every backend must serve as the reference did."""

    cases: list[Case]
    rows: dict[bytes, list[int]]
    """The rows that have each prompt, by `case_key`."""
    reference: Recorded


class TrainedBatches:
    def __init__(self, reference: ParallelBackend, profile: Profile | None, context: int) -> None:
        self._reference, self._profile, self._context = reference, profile, context

    @once
    def _conventions(self) -> Conventions:
        with self._reference.worker(0) as side:
            if side.facts() is None:
                raise NotRunError(f"{side.name} does not describe its tokenizer. Use --reference hf")
            return Conventions(inspect_model(side), side, self._profile, self._context)

    def judge(self, tally: Tally, batch: RowBatch) -> BatchPrompts:
        rows, model = _decode_rows(batch.content), self._conventions()
        cases, rows_of = list[Case](), dict[bytes, list[int]]()
        with self._reference.worker(batch.progress) as side:
            try:
                judgements = judge_rows(rows, model, side)
                for number, judgement in enumerate(judgements):
                    for case in filter(side.can, judgement.cases):
                        if (key := case_key(case)) not in rows_of:
                            cases.append(case)
                        rows_of.setdefault(key, []).append(number)
                answers = Recorded(side.info, list(zip(cases, side.answer(cases), strict=True)))
            finally:
                side.forget()
        for number, (row, judgement) in enumerate(zip(rows, judgements, strict=True)):
            tally.trained.add_row(row, batch.place(number), judgement)
        tally.rows, tally.tokens = len(rows), sum(len(row.ids) for row in rows)
        count_lengths(tally, (length for each in judgements for length in each.lengths), self._context)
        return BatchPrompts(cases, rows_of, answers)

    def compare(
        self, tally: Tally, batch: RowBatch, prompts: BatchPrompts, backend: ParallelBackend
    ) -> Iterator[tuple[int, Mismatch]]:
        """Yields each row for which the backend serves another prompt, and counts its answers."""
        with backend.worker(batch.progress) as side:
            try:
                compared = Pair(prompts.reference, side).ask_both(list(filter(side.can, prompts.cases)))
                mismatches = compared.mismatches
                if mismatches and side.info.live_clock:
                    # A server prints its own date, on which the reference has to be asked again.
                    with self._reference.worker(batch.progress) as reference:
                        mismatches = Pair(reference, side).compare([each.case for each in mismatches])
                        reference.forget()
            except FatalCaseError as fatal:
                if rows := fatal.side is side and prompts.rows.get(case_key(fatal.case)):
                    yield rows[0], Mismatch(fatal.case, prompts.reference.ask(fatal.case), fatal.answer)
                raise
            finally:
                side.forget()
        tally.answered[side.name], tally.refused[side.name] = len(compared.answered), compared.refused
        undated = (
            {case_key(case.on_date(FROZEN_DATE) or case): case for case in prompts.cases}
            if mismatches
            else {}
        )
        for each in mismatches:
            asked = undated[case_key(each.case.on_date(FROZEN_DATE) or each.case)]
            for row in prompts.rows[case_key(asked)]:
                yield row, replace(each, case=asked)
