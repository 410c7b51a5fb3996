"""Judges a scan's batches of trained rows, by the rules that `check` uses."""

import msgspec

from parity.cases.trained_row import TrainedRow
from parity.errors import NotRunError
from parity.memo import once
from parity.models import Profile
from parity.run.session import inspect_model
from parity.scan.batch import RowBatch
from parity.scan.lengths import count_lengths
from parity.scan.parallel import ParallelBackend
from parity.scan.prompts import BatchPrompts, batch_prompts
from parity.scan.tally import Tally
from parity.trained.conventions import Conventions
from parity.trained.judge import judge_rows

_decode_rows = msgspec.json.Decoder(list[TrainedRow]).decode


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
        with self._reference.worker(batch.progress) as side:
            try:
                judgements = judge_rows(rows, model, side)
                prompts = batch_prompts((each.cases for each in judgements), side)
            finally:
                side.forget()
        for number, (row, judgement) in enumerate(zip(rows, judgements, strict=True)):
            tally.trained.add_row(row, batch.place(number), judgement)
        tally.rows, tally.tokens = len(rows), sum(len(row.ids) for row in rows)
        count_lengths(tally, (length for each in judgements for length in each.lengths), self._context)
        return prompts
