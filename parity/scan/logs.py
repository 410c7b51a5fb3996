"""Judges a scan's batches of logged requests or rollouts, by the rules that `check` uses."""

import msgspec

from parity.cases.logged import LogRow, Rollout
from parity.logs.judge import LogFacts, LogJudge
from parity.memo import once
from parity.scan.batch import RowBatch
from parity.scan.lengths import count_lengths
from parity.scan.parallel import ParallelBackend
from parity.scan.prompts import BatchPrompts, batch_prompts
from parity.scan.tally import Tally

_decode_rows = msgspec.json.Decoder(list[LogRow]).decode


class LogBatches:
    def __init__(self, reference: ParallelBackend, facts: LogFacts, context: int) -> None:
        self._reference, self._facts, self._context = reference, facts, context

    @once
    def _judge(self) -> LogJudge:
        with self._reference.worker(0) as side:
            return LogJudge(side, self._facts)

    def judge(self, tally: Tally, batch: RowBatch) -> BatchPrompts:
        rows, judge = _decode_rows(batch.content), self._judge()
        with self._reference.worker(batch.progress) as side:
            try:
                prompts = batch_prompts(judge.judge(rows, batch.place, side, tally.logs), side)
            finally:
                side.forget()
        lengths = list(map(_length, rows))
        tally.rows, tally.tokens = len(rows), sum(lengths)
        count_lengths(tally, lengths, self._context)
        return prompts


def _length(row: LogRow) -> int:
    """Counts a row's longest prompt with its output."""
    if isinstance(row, Rollout):
        return max((len(prompt) + len(output) for prompt, output in row.turns), default=len(row.sequence))
    prompt = max((len(each.ids or ()) for each in row.prompts), default=0)
    return prompt + max((len(each.ids) for each in row.outputs), default=0)
