"""Judges the rows of a log, and counts what it finds."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import msgspec

from parity.backends import Side
from parity.cases import Answer, Case, Chat, Encode
from parity.cases.logged import (
    LoggedOutput,
    LoggedPrompt,
    LoggedRequest,
    LoggedTurns,
    LogRow,
    Request,
    Rollout,
)
from parity.compare.drift import Drift, Effect, find_drift
from parity.compare.pair import expected_answers, kind_of_difference
from parity.errors import NotRunError
from parity.logs.faults import KINDS, PROMPT
from parity.logs.outputs import is_spelled, plain_decode
from parity.logs.tally import MOST_BREAKS, Break, Count, DifferingPrompt, FaultyRows, LogTally
from parity.logs.training_form import other_forms, training_form
from parity.models.spelling import Spelling
from parity.sequences import first_difference
from parity.storage import digest
from parity.turns.messages import END_THINK

_TOKENS_OF_A_BRIDGE = 3


class LogFacts(msgspec.Struct, frozen=True):
    """What judging needs to know of a model, beside its tokenizer. It can be sent to another machine."""

    stop_ids: list[int]
    newline_after_stop: bool
    prints_date: bool


class LogJudge:
    def __init__(self, side: Side, facts: LogFacts) -> None:
        pipeline = side.pipeline()
        if pipeline is None:
            raise NotRunError("a log can be read only with a reference that is built on `tokenizers`")
        self.pipeline, self._spelling, self._facts = pipeline, Spelling(pipeline), facts

    def judge(
        self, rows: Sequence[LogRow], place: Callable[[int], str], side: Side, tally: LogTally
    ) -> list[list[Case]]:
        """Adds the rows to the tally, and returns for each the requests that a backend can be asked again."""
        requests = [row for row in rows if isinstance(row, LoggedRequest)]
        # Asking for all at once is several times faster, and the side remembers its answers.
        expected_answers(side, [_first_form(each) for row in requests for each in row.prompts])
        side.answer([plain_decode(each) for row in requests for each in row.outputs])
        tally.count(Count.ROWS, len(rows))
        cases: list[list[Case]] = []
        for number, row in enumerate(rows):
            if isinstance(row, Rollout):
                self._rollout(row, lambda: place(number), tally)  # noqa: B023 (it is called at once)
                cases.append([])
                continue
            cases.append([self._prompt(each, place(number), side, tally) for each in row.prompts])
            for output in row.outputs:
                has_text = output.text is not None or output.calls
                tally.count(Count.OUTPUTS if has_text else Count.OUTPUTS_WITHOUT_TEXT)
                if has_text and (kind := self.output_fault(output, side)):
                    tally.add_fault(kind, FaultyRows([place(number)], 1, digest(output), output))
        return cases

    def _prompt(self, prompt: LoggedPrompt, place: str, side: Side, tally: LogTally) -> Case:
        tally.count(Count.PROMPTS_WITHOUT_IDS if prompt.ids is None else Count.PROMPTS)
        first = _with_options(_first_form(prompt), prompt, side)
        (expected,) = expected_answers(side, [first])
        if prompt.ids is None or expected.ids == prompt.ids:
            return first
        closest = first
        if isinstance(prompt.case, Chat):
            for form in other_forms(prompt, self._spelling.text_of(prompt.ids), self._facts.prints_date):
                case = _with_options(form, prompt, side)
                if (answer := side.ask(case)).ids == prompt.ids:
                    return case
                if _kept(answer, prompt.ids) > _kept(expected, prompt.ids):
                    closest, expected = case, answer
        kind = f"{PROMPT}:{kind_of_difference(expected, Answer(prompt.ids))}"
        rows = FaultyRows([place], 1, digest([prompt.case, prompt.ids]), DifferingPrompt(closest, prompt.ids))
        tally.add_fault(kind, rows)
        return closest

    @staticmethod
    def output_fault(output: LoggedOutput, side: Side) -> str | None:
        if is_spelled(output, side):
            return None
        return "output-cleaned" if is_spelled(output, side, clean_up=True) else "output"

    def _rollout(self, row: Rollout, place: Callable[[], str], tally: LogTally) -> None:
        def add(kind: str, turns: LoggedTurns, turn: int, position: int) -> None:
            where = f"{place()}, turn {turn}, position {position}"
            tally.add_fault(kind, FaultyRows([where], 1, digest(turns), turns))

        if not row.turns:
            tally.count(Count.SEQUENCES if row.sequence else Count.ROWS_OF_TEXT)
        opening = row.turns[0][0] if row.turns else row.sequence[:1]
        if not row.earlier_turns and (at := self.first_foreign(opening)) is not None:
            add("foreign", LoggedTurns(opening, [], opening), 1, at)
        for turn, end in enumerate(row.ends, 2):
            joined = row.sequence
            if self.lacks_newline(joined, end):
                add("newline-missing", LoggedTurns([], joined[:end], joined), turn, end)
        for turn, (last, (following, _)) in enumerate(pairwise(row.turns), row.earlier_turns + 2):
            turns, length = LoggedTurns(*last, following), len(last[0]) + len(last[1])
            tally.count(Count.TURNS)
            tally.count(Count.TOKENS, length)
            if drift := self.drift(turns):
                kind = self.kind_of(turns, drift)
                add(kind, turns, turn, drift.position)
                tally.count(Count.BROKEN_TURNS)
                tally.count(Count.UNKEPT_TOKENS, length - drift.position)
                if len(tally.breaks) < MOST_BREAKS:
                    tally.breaks.append(Break(place(), turn, drift.position, KINDS[kind].cause.value, kind))
            elif self.lacks_newline(following, length):
                add("newline-missing", turns, turn, length)

    def first_foreign(self, ids: list[int]) -> int | None:
        pieces = self.pipeline.pieces
        return (
            None
            if all(map(pieces.__contains__, ids))
            else next(at for at, each in enumerate(ids) if each not in pieces)
        )

    def lacks_newline(self, ids: list[int], end: int) -> bool:
        """Tells whether an answer that ends at this position is followed by something else than a newline."""
        if not (
            self._facts.newline_after_stop and 0 < end < len(ids) and ids[end - 1] in self._facts.stop_ids
        ):
            return False
        is_padding = ids[end] in self._facts.stop_ids
        return not (
            is_padding
            or self._spelling.of(ids[end : end + _TOKENS_OF_A_BRIDGE]).lstrip(b" ").startswith(b"\n")
        )

    def drift(self, turns: LoggedTurns) -> Drift | None:
        return find_drift(turns.prompt, turns.output, turns.next_prompt, self._spelling.text_of)

    def kind_of(self, turns: LoggedTurns, drift: Drift) -> str:
        if drift.effect is Effect.RETOKENIZED:
            return "retokenized"
        was, now = (
            self._spelling.text_of(ids[drift.position :]).count(END_THINK)
            for ids in (turns.prompt + turns.output, turns.next_prompt)
        )
        if was > now and drift.effect is not Effect.MOVED:
            return "reasoning-dropped" if drift.effect is Effect.LOST else "opening-dropped"
        return drift.effect.name.lower()


def _first_form(prompt: LoggedPrompt) -> Request:
    return training_form(prompt.case) if isinstance(prompt.case, Chat) else prompt.case


def _with_options(case: Request, prompt: LoggedPrompt, side: Side) -> Request:
    """A server renders a chat and then encodes it, so such a chat's options are those of its text."""
    has_options = isinstance(case, Chat) and (prompt.add_special_tokens or prompt.truncate)
    text = side.ask(case).text if has_options else None
    return case if text is None else Encode(text, prompt.add_special_tokens, truncate=prompt.truncate)


def _kept(answer: Answer, logged: list[int]) -> int:
    return -1 if answer.ids is None else first_difference(answer.ids, logged)
